/* Who waits for whom, by the counters of collectives. */
#pragma once

#include "diagnosis/hang/suspects.h"

/* A page has room for this many counters. On a full page, some calls may not have been counted. */
enum { WAITS_FULL_PAGE = 256 };

/* Fills in each suspect's calls, and marks one cycle if there is any. */
void waits_trace(struct suspects *suspects);

/* A send or a receive, as opposed to a call of a whole group. */
bool waits_is_point_to_point(const struct evidence_collective *call);
