/* Copies a thread's registers and stack, so that they can be unwound while the thread runs on.
 *
 * Stopping a thread has side effects: epoll_wait fails with EINTR, and a blocked write returns a
 * short count. So a thread that waits in the kernel is read without stopping it. It is stopped only
 * if its system call resumes unchanged. */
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

/* Does not stop the thread, and so gets only its instruction and stack pointers. Returns EAGAIN if
 * the thread is running. */
int capture_waiting(int memory, int32_t thread, struct capture *out);

/* Stops the thread while it copies. Returns ETIMEDOUT if the thread did not stop. */
int capture_stopping(int memory, int32_t thread, uint64_t timeout_ms, struct capture *out);
