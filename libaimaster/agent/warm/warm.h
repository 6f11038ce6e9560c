/* Warm restart, for one attempt: when it gets a standby, and whether that becomes the next.
 * Nothing here reaches the coordinator. Every function takes a NULL `attempt->warm`. */
#pragma once

#include "agent/attempt.h"
#include "agent/launch/keeper.h"

/* Starts the attempt under --warm-restart, from the standby of `earlier` if it can. Returns as
 * keeper_start does, and sets attempt->pid if the process is there already. */
pid_t warm_start(struct attempt *attempt, struct attempt *earlier, struct keeper_order order);

void warm_tick(struct attempt *attempt);

/* The keepers of its standby and of its template, or 0. */
pid_t warm_keeper(const struct attempt *attempt);
pid_t warm_template_keeper(const struct attempt *attempt);

void warm_free(struct attempt *attempt);
