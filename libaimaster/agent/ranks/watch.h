/* Watches the attached processes: their pages, and their deaths. */
#pragma once

#include "agent/ranks/attached.h"

/* For a process that has just attached. */
void watch_begin(struct attached *attached);

/* Reads every page, renews its lease, and tells the coordinator what has changed. Called every
 * tick, at a death, and before anything that must come after those events. */
void watch_ranks(struct agent *agent);
