/* What follows when an instance or one of its ranks exits, fails or is replaced. */
#pragma once

#include "policy/model/job.h"

void exits_stop_was_ordered(struct job *job, struct instance *instance, bool with_job);
void exits_instance_exited(struct job *job, struct instance *instance, int exit_code,
                           const struct diagnosis *diagnosis);
void exits_hardware_failed(struct job *job, struct instance *instance,
                           const struct diagnosis *diagnosis);
void exits_rank_attached(struct job *job, struct instance *instance, int number, int pid);
void exits_rank_raised(struct job *job, struct instance *instance, int number,
                       const struct diagnosis *diagnosis);

/* Returns the rank, or NULL if it was not running. */
const struct rank *exits_rank_ended(struct job *job, struct instance *instance, int number,
                                    int exit_code, const struct diagnosis *diagnosis);
