/* Finds and runs py-spy. We never let it pause the target: its way of doing so interrupts system
 * calls, and hangs on a stopped process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The path of the py-spy to use for that process, as a new string. Returns NULL and sets *problem
 * if there is none. */
char *spy_find(int32_t pid, char **problem);

/* Runs py-spy, and returns the output and errors that it has printed by the deadline. `sampled` is
 * the pid that it samples, or 0. A sampling py-spy gets SIGINT once that process has run for a
 * while. */
char *spy_run(const char *const *arguments, int32_t sampled, uint64_t deadline_ms);
