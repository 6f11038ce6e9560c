/* Warnings for flags that have no effect in combination with the others. */
#pragma once

#include "cli/options.h"

/* A line for each; call words_free. For `run`, options->topology must be complete.
 * `runs_coordinator` is false on the other nodes, whose rule flags only repeat node 0's. */
struct words no_effect_warnings(const struct options *options, bool runs_coordinator);
