/* The socket on which ranks hand their pages over. worker/page.h has the protocol. */
#pragma once

#include "agent/state.h"

/* False, with errno, if it fails. */
bool listener_open(struct agent *agent);

/* Attaches every process that waits. */
void listener_accept(struct agent *agent);

/* Takes no further connections. Those already made are still served. */
void listener_stop(struct agent *agent);

void listener_close(struct agent *agent);
