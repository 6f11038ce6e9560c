/* The lines in which aimaster announces an incident, for a log that holds its console output. */
#pragma once

#include "diagnosis/log/candidates.h"

/* Whether the line announces an incident. If so, `out` is the candidate that the line quotes, which
 * has more evidence, or else a fault made from the line itself. */
bool incident_line_read(const struct line *line, const struct fault_candidates *candidates,
                        struct log_position position, struct log_fault *out);
