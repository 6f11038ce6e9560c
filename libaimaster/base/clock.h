#pragma once

#include <stdint.h>
#include <sys/time.h>

/* Our event loops wake at least this often. */
#define TICK_MS 100

uint64_t clock_monotonic_ms(void);
uint64_t clock_wall_ms(void);
uint64_t clock_thread_ms(void); /* the CPU time of this thread */

/* A clock that stands still while this process is stopped or the machine is suspended. The job was
 * probably paused too, so that time must not count toward hang or node timeouts. Read it at least
 * every TICK_MS. All zeros is a new one. */
struct awake_clock {
    uint64_t now_ms;
    uint64_t read_ms;
};

uint64_t awake_clock_read(struct awake_clock *clock);

struct timeval clock_timeval(uint64_t duration_ms);
