/* What the name of an environment variable says about its value. */
#pragma once

#include <stdbool.h>

/* Whether it describes the machine, the login, the scheduler or a credential, and not the
 * training. */
bool variable_is_incidental(const char *name);

/* Whether it must have the same value on all nodes of a job. */
bool variable_is_hyperparameter(const char *name);
