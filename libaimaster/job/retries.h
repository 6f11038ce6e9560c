#pragma once

/* Whether an external launcher, such as torchrun, will start its ranks again after a failure. */
enum retries { RETRIES_UNKNOWN, RETRIES_LEFT, RETRIES_SPENT };
