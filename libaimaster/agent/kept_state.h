/* The agent's part in kept state: it tells the coordinator which versions its node has, and the
 * store which of them to resume from. Each function does nothing without --keep-state. */
#pragma once

#include "agent/state.h"

/* Sets the node's versions in a message. Free them with kept_versions_free_wire. */
void kept_state_describe(const struct agent *agent, Wire__KeptVersions *out);

/* Posts them once no instance here runs, so that they precede the event that allows a restart. */
void kept_state_post(struct agent *agent);

/* Before instances are started. `node_rank` is the slot that this node fills. */
void kept_state_take_choice(const struct agent *agent, const Wire__Orders *orders, int node_rank);
