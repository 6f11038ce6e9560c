/* Finds and runs py-spy. It only ever reads memory: its own way of pausing a
 * process interrupts system calls, and hangs on a stopped one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* py-spy's path for that target. NULL sets `*problem`. */
char *spy_find(int32_t pid, char **problem);

/* Runs a command, and returns what it printed, errors too, by the deadline.
 * Unless `interrupt_ms` is 0, it gets SIGINT that long after its first line. */
char *spy_run(const char *const *arguments, uint64_t interrupt_ms, uint64_t deadline_ms);
