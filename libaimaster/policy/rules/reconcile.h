/* Compares what an agent runs with what it was ordered to, and sends what it has missed. */
#pragma once

#include "policy/input.h"
#include "policy/model/job.h"

void reconcile_attempt_number(struct job *job, const struct node *node,
                              const struct running_attempt *attempt);

/* `attempts` are all that the node ran after its event `last_event`. An order that it has
 * missed is repeated, and an attempt that it should not have is killed. */
void reconcile_node(struct job *job, struct node *node, uint64_t last_event,
                    struct running_attempts attempts);
