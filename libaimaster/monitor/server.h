/* --http, on a thread of its own. It shares no lock with the coordinator's thread, which
 * only learns that a snapshot is wanted, and hands one over. */
#pragma once

#include "monitor/snapshot.h"

struct server;

/* NULL if it cannot be started. */
struct server *server_start(const struct monitor_config *config);

/* Tells the server that the coordinator's loop is alive. Returns what waiting clients want: enum
 * want. */
unsigned server_poll(struct server *server, bool ready);

/* Takes the snapshot. */
void server_deliver(struct server *server, struct snapshot *snapshot);

/* Gives open pages a moment to fetch the last snapshot, which it takes. */
void server_finish(struct server *server, struct snapshot *last);
