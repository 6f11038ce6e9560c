/* --job-hang-interval=auto: how long a pause may last, once the stacks have shown where it is. */
#pragma once

#include "policy/model/job.h"

uint64_t auto_interval_allowance(struct job *job, const struct stack_diagnosis *stacks,
                                 uint64_t step);
void auto_interval_note_hang(struct job *job, const struct stack_diagnosis *stacks, uint64_t step);
