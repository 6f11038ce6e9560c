/* Starting instances once they can start, and failing the job if they cannot in time. */
#pragma once

#include "policy/model/job.h"

void launch_instance_started(struct job *job, struct instance *instance, int pid);

/* Starts whatever can start, and marks the job as running once all has. */
void launch_settle(struct job *job);

void launch_tick(struct job *job);
uint64_t launch_deadline(const struct job *job);
