/* This node's GPUs. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "job/gpu_reading.h"

struct agent;
struct gpus;

struct gpus *gpus_new(struct agent *agent);
void gpus_free(struct gpus *gpus);
void gpus_tick(struct gpus *gpus);

/* Returns how many there are. */
size_t gpus_readings(struct gpus *gpus, struct gpu_reading out[NODE_GPUS_MAX]);

/* A child of the agent's has been reaped, with that wait status. */
void gpus_reap(struct gpus *gpus, pid_t pid, int status);

/* Tests the node, unless that is under way, and answers with the event CHECKED. */
void gpus_check(struct gpus *gpus);
