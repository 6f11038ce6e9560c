/* The work of a check that calls the driver. Each runs in a process of its own, and writes
 * to memory that it shares with its parent, which so learns how far one got that hung. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct trial {
    bool done;
    char stage[48]; /* what it is doing */
    char failure[240];
    char warning[240];

    /* Of trial_count. */
    bool has_driver;
    int count;

    /* Of trial_gpu. What was not reached stays 0. */
    char name[96];
    char bus[32];
    bool busy; /* others hold it, or most of its memory */
    bool computed;
    uint64_t total_bytes;
    uint64_t held_bytes;
    uint64_t tested_bytes;
    double to_device_gbps; /* gigabytes a second */
    double to_host_gbps;
};

void trial_count(struct trial *trial);
void trial_gpu(struct trial *trial, int index);
