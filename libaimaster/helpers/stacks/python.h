/* Python stacks, from py-spy's output. */
#pragma once

#include "diagnosis/evidence.h"

bool python_runs_in(int32_t pid);

/* Fills in each thread's `python`. Returns NULL, or why it could not. */
char *python_take(const char *spy, struct evidence_process *process, uint64_t deadline_ms);

/* Fills in the main thread's `steady`, which takes 50 to 250 ms. */
void python_sample(const char *spy, struct evidence_process *process, uint64_t deadline_ms);
