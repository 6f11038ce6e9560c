/* What a command leaves running when it succeeds: an upload, or a trainer in the background. */
#pragma once

#include "agent/attempt.h"

/* To be called every tick after the command has succeeded. */
bool leftovers_have_had_their_time(struct attempt *attempt);
