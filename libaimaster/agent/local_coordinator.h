/* The coordinator as a child of node 0's agent: started with it, and again whenever it dies. */
#pragma once

#include "agent/state.h"

/* False, with errno, if this node should run it and cannot. */
bool local_coordinator_start(struct agent *agent);

/* A child of the agent has been reaped, with that wait status. */
void local_coordinator_reap(struct agent *agent, pid_t pid, int status);

void local_coordinator_tick(struct agent *agent);

/* Waits for it to exit, and kills it if it does not: nothing of the job may outlive the agent. */
void local_coordinator_await_exit(struct agent *agent);
