/* Hang detection: how long a job or an instance has made no progress, and how long it may. */
#pragma once

#include "policy/model/job.h"

void hang_tick(struct job *job);
void hang_take_samples(struct job *job);
void hang_take_stacks(struct job *job, const struct collection *collection,
                      struct stack_diagnosis *stacks);
