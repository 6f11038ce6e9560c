/* aimaster's own word on an incident, in a log of its console. */
#pragma once

#include "diagnosis/log/candidates.h"

/* Whether the line announces an incident. If so `out` is its fault: the suspect
 * that it quotes, which has more evidence, or else the line itself. */
bool incident_line_read(const struct line *line, const struct fault_candidates *candidates,
                        struct log_position position, struct log_fault *out);
