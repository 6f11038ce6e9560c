/* When the agent exits without being told to: on a signal, with no coordinator, or with no rank
 * left. */
#pragma once

#include "agent/state.h"

/* SIGTERM, SIGINT, SIGQUIT or SIGHUP has come. */
void shutdown_on_signal(struct agent *agent, int signal);

/* To be called every tick. */
void shutdown_tick(struct agent *agent, uint64_t now_ms);
