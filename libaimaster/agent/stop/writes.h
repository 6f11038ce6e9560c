/* What a rank has written, by who wrote it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum { COLLECTIVE_THREADS_MAX = 32 };

struct writes {
    pid_t training_thread; /* 0 before its first step */
    uint64_t training;     /* by that thread */
    /* By its other threads and the children it has reaped, but not by gloo. gloo writes while we
     * count, so this is known only within bounds. */
    uint64_t others_least;
    uint64_t others_most;

    uint32_t groups; /* the page's collective_count when the threads below were listed */
    size_t thread_count;
    struct collective_thread {
        pid_t id;
        uint64_t written;
    } threads[COLLECTIVE_THREADS_MAX];
    uint64_t collectives; /* by those threads, and by ones that have ended */
};

/* gloo sends with writev, which the kernel counts as it does a write to a file. */
uint64_t writes_of_collectives(struct writes *writes, pid_t pid, uint32_t groups);

void writes_read(struct writes *writes, pid_t pid, pid_t training_thread, uint32_t groups);
