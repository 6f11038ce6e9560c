/* Copies a thread's registers and stack, to be unwound while it runs on.
 *
 * A stop is not free of effects: epoll_wait fails with EINTR, and a blocked
 * write returns short. So a thread that waits in the kernel is read where it
 * lies, and stopped only in calls that resume unchanged. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CAPTURE_REGISTERS = 33, CAPTURE_STACK_SIZE = 256 * 1024 };

struct capture {
    uint64_t known; /* a bit for each register, in libunwind's numbering */
    uint64_t registers[CAPTURE_REGISTERS];
    bool safe_to_stop;
    uint64_t stack_start;
    size_t stack_size;
    uint8_t stack[CAPTURE_STACK_SIZE];
};

/* `memory` is /proc/PID/mem. Both return 0 or an errno. */

/* Leaves the thread alone, and so learns only its instruction and stack
 * pointers. EAGAIN: it is running. */
int capture_waiting(int memory, int32_t thread, struct capture *out);

/* Stops the thread for as long as the copy takes. ETIMEDOUT: it did not stop. */
int capture_stopping(int memory, int32_t thread, uint64_t timeout_ms, struct capture *out);
