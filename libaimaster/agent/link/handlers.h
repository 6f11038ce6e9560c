/* Connects the link to the rest of the agent: what it does with each of the coordinator's messages.
 */
#pragma once

#include "agent/state.h"

void handlers_open_link(struct agent *agent);
void handlers_close_link(struct agent *agent);

/* To be called every tick. */
void handlers_tick(struct agent *agent);
