/* Where training goes on after a restart: the choice among the kept versions, and what users are
 * told of the steps that were lost. */
#pragma once

#include "policy/model/job.h"

/* All instances are about to start. Chooses the versions that their orders will carry. */
void resume_choose(struct job *job);

void resume_take_sample(struct job *job, struct instance *instance, int number,
                        const struct rank *sample);

/* Notes an incident of the job. If the state that was resumed may be its cause, the next start
 * falls back, and this says to what. Else it returns NULL. `last_try`: the job would fail. */
const char *resume_fall_back(struct job *job, const struct incident *incident, bool last_try);
