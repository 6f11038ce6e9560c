/* An attempt's log, which stays within the logs' share of the disk. Once the share is used up, it
 * keeps its start and its latest bytes, with a line between them that says how much is left out.
 * Every call may block on the disk. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* While a log grows, the line that reports its gap is within this many bytes of its end. */
#define LOG_END_SIZE (2 * 1024 * 1024 + 4096)

struct log_file;

/* `path` is DIRECTORY/INSTANCE.ATTEMPT.log. The file is made by the first write. */
struct log_file *log_file_new(const char *path);
void log_file_free(struct log_file *log);

/* Returns 0 or an errno. */
int log_file_write(struct log_file *log, const char *bytes, size_t size);

/* Whether something has been left out to keep room on the disk. */
bool log_file_has_gap(const struct log_file *log);

/* Limits a log that another process appends to. Once the log exceeds its share of the disk, only
 * its end is kept, after a line that says so. */
void log_file_bound(const char *path);

struct log_gap {
    off_t start; /* of the line that reports the gap */
    off_t end;
    uint64_t size; /* bytes left out; 0 if there is no gap */
};

/* Finds the last gap in `bytes`, which were read from a log at `offset`. */
struct log_gap log_gap_find(const char *bytes, size_t size, off_t offset);
