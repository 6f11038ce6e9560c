/* Python stacks, from py-spy's output. */
#pragma once

#include "diagnosis/evidence.h"

bool python_runs_in(int32_t pid);

/* Fills in each thread's `python`. Returns NULL, or an error as a new string. */
char *python_take(const char *spy, struct evidence_process *process, uint64_t deadline_ms);

/* Samples the process for 50 to 250 ms, and fills in the main thread's `steady`: the outer frames
 * that nearly all samples share. */
void python_sample(const char *spy, struct evidence_process *process, uint64_t deadline_ms);
