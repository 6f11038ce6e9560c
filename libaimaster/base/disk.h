/* How much of a disk we may take, since the job's checkpoints are likely to need it too. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Divisors: a kind of file may take 1/N of the space that would be free without those files. */
enum disk_share {
    DISK_SHARE_LOGS = 10,
    DISK_SHARE_RECORDS = 100, /* each of events.jsonl, incidents/ and logs of log_file_bound */
};

struct disk_quota {
    uint64_t size;
    bool nearly_full; /* keep only the essentials, since many runs' shares add up */
};

/* The quota for files that are on the disk of `path`, and take `used` bytes now. It is unlimited if
 * the file system reports no size. */
struct disk_quota disk_quota(const char *path, enum disk_share share, uint64_t used);

/* The bytes of disk that a file takes; 0 if there is none. */
uint64_t disk_usage(const char *path);
