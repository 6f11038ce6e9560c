/* Preload only: an external launcher starts and kills the ranks. Each is an instance. */
#pragma once

#include "policy/input.h"
#include "policy/model/job.h"

/* Unless the answer is ANSWER_OK, *reason is a new string. */
enum job_answer external_rank_attached(struct job *job, const struct external_rank *external,
                                       char **reason);

void external_rank_stepped(struct job *job, struct instance *instance);
void external_rank_ended(struct job *job, struct instance *instance, int number, int exit_code,
                         const struct diagnosis *diagnosis);
