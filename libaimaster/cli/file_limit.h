/* Checks that the job fits in the hard limit on open files. We raise our soft limit to that. */
#pragma once

#include "cli/node_config.h"

/* Returns an error as a new string, or NULL if the job fits. */
char *file_limit_check(const struct options *options, const struct node_config *node);
