#pragma once

#include <jansson.h>

/* A file's last lines, as a terminal would show them but with no colours. There are at most
 * 100,000, from the last 4 MiB. A file that is not there has no lines. */
json_t *tail_lines(const char *path, size_t count);
