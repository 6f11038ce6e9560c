/* The periodic check of every node: one that sends nothing becomes suspect, and then lost. */
#pragma once

#include "policy/model/job.h"

void liveness_heard(struct job *job, struct node *node);
void liveness_tick(struct job *job);
