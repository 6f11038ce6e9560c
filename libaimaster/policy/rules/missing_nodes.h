/* Telling users which nodes the job is waiting for. */
#pragma once

#include "policy/model/job.h"

/* A new string that names the empty slots, or NULL if there is none. */
char *missing_nodes_text(const struct job *job);

void missing_nodes_tick(struct job *job);
