/* The part of a process's evidence that needs no right to trace it. */
#pragma once

#include "diagnosis/evidence.h"

/* Fills in the name, the parent, and the threads with their states. A process that has ended gets
 * the state TASK_GONE. */
void describe_process(struct evidence_process *process);

/* The rank that a launcher gave the process, as a new string, or NULL. */
char *describe_launcher_rank(int32_t pid);
