/* What /proc says of a process. */
#pragma once

#include "diagnosis/evidence.h"

/* A whole file of up to 16 MiB, terminated; NULL with errno set on failure.
 * `size` may be NULL. */
char *proc_read(size_t *size, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fills in all that needs no right to trace: name, parent, and threads with
 * their states. A process that has ended is TASK_GONE. */
void proc_describe(struct evidence_process *process);

/* A copy of the variable's value when the process started, or NULL. */
char *proc_variable(int32_t pid, const char *name);

/* A copy of the rank that a launcher gave the process, or NULL. */
char *proc_launcher_rank(int32_t pid);
