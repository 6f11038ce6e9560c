/* Finds and runs py-spy. It only ever reads memory: its own way of pausing a
 * process interrupts system calls, and hangs on a stopped one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* py-spy's path for that target. NULL sets `*problem`. */
char *spy_find(int32_t pid, char **problem);

/* Runs a command, and returns what it printed, errors too, by the deadline.
 * If it samples a process, it gets SIGINT once that has run for a while; else
 * `sampled` is 0. */
char *spy_run(const char *const *arguments, int32_t sampled, uint64_t deadline_ms);
