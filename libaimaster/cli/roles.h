#pragma once

#include "cli/options.h"

/* Completes options->topology, whose `nodes` is set. Returns a new string if it makes no job. */
char *roles_resolve(struct options *options);
