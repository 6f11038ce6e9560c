/* Native stacks, through libunwind. */
#pragma once

#include "diagnosis/evidence.h"

/* Fills in each thread's `native`, and stops starting on threads at the
 * deadline. Returns 0, or the errno of the first thread that gave nothing. */
int native_take(struct evidence_process *process, uint64_t deadline_ms);
