/* The ranks of an instance, and their faults. */
#pragma once

#include "policy/model/state.h"

struct fault *fault_new(struct job *job, struct instance *instance, int rank, int exit_code,
                        const struct diagnosis *diagnosis);
void fault_clear(struct fault **fault);
struct rank *rank_find(const struct instance *instance, int number);

/* Replaces an earlier rank of that number. */
void rank_add(struct job *job, struct instance *instance, int number, int pid);

void rank_enter(struct job *job, struct rank *rank, enum rank_state state);
void rank_take_sample(struct instance *instance, int number, const struct rank *sample);

/* The step that its ranks have reached, and whether that is the program's own number. */
uint64_t ranks_step(const struct instance *instance, bool *numbered);

/* Drops the faults of dead ranks if the instance has made progress since. */
void ranks_forget_outlived(struct instance *instance);

/* Marks as ended the ranks that still count as running. */
void ranks_close(struct instance *instance);
