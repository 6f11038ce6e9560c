/* The last part of a stop: killing all that is left of an attempt. */
#pragma once

#include "agent/attempt.h"

void kill_note_descendants(struct attempt *attempt, const struct processes *tree);
void kill_attempt(struct attempt *attempt, const struct processes *tree);

/* Names the files that may be incomplete. `fate` is as in "was killed". */
void kill_warn_of_cut_saves(struct attempt *attempt, const char *fate, bool saving);
