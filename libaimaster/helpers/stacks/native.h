/* Native stacks, through libunwind. */
#pragma once

#include "diagnosis/evidence.h"

/* Fills in each thread's `native`, and starts on no further thread after the deadline. Returns 0,
 * or the errno of the first thread that gave no frames. */
int native_take(struct evidence_process *process, uint64_t deadline_ms);
