/* --enable-sanity-check: a node is tested before it gets work, and after a hardware fault. */
#pragma once

#include "policy/model/job.h"

void sanity_check_finished(struct job *job, struct node *node, const char *failure);
void sanity_check_tick(struct job *job, struct node *node);
