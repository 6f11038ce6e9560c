/* The signs of progress that /proc gives: traffic on files and sockets, and use of the CPU. */
#pragma once

#include "agent/state.h"

/* Scans if that is due, or with `now` unless it just has. To be called every tick. */
void usage_scan(struct agent *agent, bool now);
