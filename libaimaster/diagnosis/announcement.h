/* aimaster's own word on an incident, in a log of its console. */
#pragma once

#include "diagnosis/suspects.h"

/* Whether the line announces an incident. If so `out` is its fault: the suspect
 * that it quotes, which has more evidence, or else the line itself. */
bool announcement_read(const struct line *line, const struct suspects *suspects, struct place place,
                       struct fault *out);
