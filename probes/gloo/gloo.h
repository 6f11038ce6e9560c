/* gloo knows nothing of the job's ranks, so whoever makes a group tells us. */
#pragma once

#include "worker/collective.h"

/* The gloo contexts that this thread creates from now on belong to `group`.
 * NULL ends that. */
void gloo_set_new_group(const struct group *group);
