/* Tells the coordinator of ranks: that they have attached, raised an error, sent a message or
 * ended. */
#pragma once

#include "agent/state.h"

void announce_changes(struct agent *agent);

/* Prepares to announce again what a coordinator may have missed. `received` is the last event that
 * any coordinator has confirmed. `was_unknown` means that this one did not know the agent. */
void announce_again(struct agent *agent, uint64_t received, bool was_unknown);
