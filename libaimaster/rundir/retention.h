/* Keeps incidents/ within its share of the disk, by removing the oldest incidents' files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Initialise it with zeros. */
struct retention {
    size_t counted; /* incidents whose files are in `used` */
    size_t removed; /* of these, counted from the second */
    uint64_t used;
    size_t known; /* incidents whose files will have arrived by `due_ms` */
    uint64_t due_ms;
};

/* The first incident's files stay, and so do the last one's. */
void retention_apply(struct retention *retention, const char *run_dir, size_t incidents);

/* The same, for those of the incidents whose files have had time to arrive. */
void retention_tick(struct retention *retention, const char *run_dir, size_t incidents,
                    uint64_t now_ms);
