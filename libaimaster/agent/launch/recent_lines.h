/* Tells a new line of output from one that merely repeats, timestamps aside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Enough for a repeated warning with its traceback, and few enough that a
 * healthy job's "batch 1" to "batch 100" are new again in each epoch. */
#define RECENT_LINES 48

/* Hashes of the last lines that were new. Starts zeroed. */
struct recent_lines {
    uint64_t hashes[RECENT_LINES];
    size_t next;
};

/* Remembers the line, and returns whether it is new. `now_s` is the time since 1970: only a number
 * near it is taken for a timestamp. */
bool recent_lines_add(struct recent_lines *recent, const char *line, size_t size, uint64_t now_s);
