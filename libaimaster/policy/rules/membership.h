/* Which nodes may join the job. */
#pragma once

#include "policy/input.h"
#include "policy/model/job.h"

/* The first node that supervises gives the job its topology, and the job starts once every slot is
 * filled. Returns NULL, with a new string in *reason, if the node is refused. If the node has
 * joined before, only its attempt numbers are read from the request. */
struct node *membership_join(struct job *job, const struct join_request *request, char **reason);

/* Removes the node if it asked for the rank of another that is alive. */
void membership_refuse_duplicate(struct job *job, struct node *node);

void membership_remove_left_over(struct job *job, struct node *node);
