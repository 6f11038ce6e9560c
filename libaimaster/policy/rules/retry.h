/* Whether a fault may be retried, and what is done about it. */
#pragma once

#include "policy/model/job.h"

/* Whether a restart for this hang would exceed a limit. */
bool retry_would_end_job(struct job *job, const struct stack_diagnosis *hang);

/* Records the incident and acts on it. Takes its contents. `subject` is the instance to act on. */
void retry_decide(struct job *job, struct incident *incident, struct instance *subject);
