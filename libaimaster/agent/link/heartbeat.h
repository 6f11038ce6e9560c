/* Heartbeats: a sample of each attempt's progress, and the readings of the GPUs. */
#pragma once

#include "agent/state.h"

/* `answers` is the id of the coordinator's request for a sample, or 0. */
void heartbeat_send(struct agent *agent, uint64_t answers);

/* Sends one if it is due. To be called every tick. */
void heartbeat_tick(struct agent *agent);
