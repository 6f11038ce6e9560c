/* Older incidents, kept on the disk so that memory does not grow with their number. They are in two
 * unnamed files, which vanish when this coordinator exits. When the files reach their share of the
 * disk, the older one is dropped, and the report and the journal lose its incidents too. */
#pragma once

#include <sys/types.h>

#include "policy/snapshot/snapshot.h"

struct archive_file {
    bool open;
    int fd;
    off_t size;
    size_t count;
};

/* Initialise it with zeros. */
struct archive {
    struct archive_file older;
    struct archive_file newer;
};

/* How many of the job's first incidents are gone, to keep room on the disk. */
size_t archive_left_out(const struct archive *archive, const struct job *job);

/* Moves all but the job's latest incidents here. While the disk is full, they stay in memory. */
void archive_take(struct archive *archive, const char *run_dir, struct job *job);
void archive_close(struct archive *archive);

/* Gets an incident as the journal has it, and as the report does. Both are valid only during the
 * call. */
typedef bool archive_visitor(void *data, size_t index, struct bytes row, const char *entry);

/* Returns false as soon as the visitor does, or the file cannot be read. */
bool archive_each(const struct archive *archive, const struct job *job, archive_visitor *visit,
                  void *data);
