/* The incidents that memory no longer holds, so that it does not grow with their number.
 * They are in a file with no name, which ends with this coordinator. */
#pragma once

#include <sys/types.h>

#include "policy/snapshot.h"

/* All zeros is an empty one. */
struct archive {
    bool open;
    int fd;
    off_t size;
};

/* Moves all but the job's latest incidents here. While the disk is full, they stay. */
void archive_take(struct archive *archive, const char *run_dir, struct job *job);
void archive_close(struct archive *archive);

/* An incident as the journal has it, and as the report does. Both are only lent. */
typedef bool archive_visitor(void *data, size_t index, struct bytes row, const char *entry);

/* Returns false as soon as the visitor does, or the file cannot be read. */
bool archive_each(const struct archive *archive, archive_visitor *visit, void *data);
