/* What the name of an environment variable says about its value. */
#pragma once

#include <stdbool.h>

/* It describes the machine, the login, the scheduler or a credential, and not the training. */
bool variable_is_incidental(const char *name);

/* It has one value in a whole training. */
bool variable_is_hyperparameter(const char *name);
