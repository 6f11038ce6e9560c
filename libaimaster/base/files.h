#pragma once

#include <sys/types.h>

/* Creates the parent directories of `path`. The string is changed during the call, and restored.
 * Returns 0 or an errno. */
int files_make_parents(char *path, mode_t mode);
