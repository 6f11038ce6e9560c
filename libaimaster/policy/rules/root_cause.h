/* Which of several failures is the root cause, and which are its victims. */
#pragma once

#include "policy/model/job.h"

/* The likeliest root cause among the errors of instances that still run. With `only` NULL, all
 * instances are searched. */
const struct fault *root_cause_among_running(const struct job *job, const struct instance *only);

/* In an Async job, victims restart together with the instance that caused their failure. */
void root_cause_restart_victims(struct job *job);

/* The instance has failed. Its incident may wait until more is known. */
void root_cause_note_failure(struct job *job, struct instance *instance, int exit_code,
                             const struct diagnosis *diagnosis);

void root_cause_warn_if_hidden(struct job *job, const struct instance *instance);

/* The instance's own launcher has restarted its ranks, which is recorded as an incident. */
void root_cause_note_relaunch(struct job *job, const struct instance *instance);

/* A rank that still runs has reported an error that a peer caused. */
void root_cause_note_victim(struct job *job);

void root_cause_take_stacks(struct job *job, struct stack_diagnosis *stacks);
void root_cause_tick(struct job *job);
void root_cause_decide_now(struct job *job);
