/* One file that is open for writing, or one socket, and whether a save is going through it. */
#pragma once

#include "agent/stop/transfers.h"

struct transfer {
    uint64_t device; /* 0 for a socket */
    uint64_t inode;
    char *name; /* the path, or the peer; NULL for a socket that is not connected yet */
    struct process holder;
    int fd;
    bool ignored;         /* a socket that joins the job's own processes, or has no counts */
    bool counted_by_rank; /* a socket that is not TCP, for which the kernel keeps no counts */
    bool lacks_counts;    /* such a socket, in a process that is no rank yet */
    uint64_t peer_inode;  /* of a Unix socket, once it is known */
    bool log;             /* it matters only while it grows fast */
    bool early;           /* it was there by the first step */
    uint64_t first_steps;

    uint64_t bytes; /* the file's size, or what the connection has sent */
    uint64_t received;
    uint64_t stamp; /* the file's time of change */
    uint64_t changed_ms;
    uint64_t window_bytes; /* `bytes`, at `window_ms` */
    uint64_t window_ms;
    uint64_t fast_ms; /* when it last grew fast enough to be traffic */
};

/* For qsort: by device and inode. */
int transfer_compare(const void *one, const void *other);

/* The one with the device and inode of `key`, or NULL. */
const struct transfer *transfer_find(const struct transfers *transfers, const struct transfer *key);

/* Each takes totals. A socket's growth is also added to `transfers`. */
void transfer_note_bytes(struct transfer *transfer, uint64_t bytes, uint64_t stamp,
                         uint64_t now_ms);
void transfer_note_socket(struct transfers *transfers, struct transfer *transfer, uint64_t sent,
                          uint64_t received, uint64_t now_ms);

/* `steps` is the sum of its attempt's ranks' steps. Any that has grown fast within
 * `pause_ms` counts, even a log. */
bool transfer_is_under_way(const struct transfer *transfer, uint64_t steps, uint64_t pause_ms,
                           uint64_t now_ms);
