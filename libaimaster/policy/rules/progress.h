/* Turns samples into the clocks that hang.h reads, and learns how long the job pauses. */
#pragma once

#include "policy/model/job.h"

void progress_take_sample(struct job *job, struct instance *instance, const struct node *from,
                          const struct progress_sample *sample);
