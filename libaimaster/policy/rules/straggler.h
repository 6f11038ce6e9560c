/* Ranks that hold a Sync job back. All its ranks show the same step time, so they are compared
 * by the time that they spend outside collectives. */
#pragma once

#include "policy/model/job.h"

void straggler_tick(struct job *job);
