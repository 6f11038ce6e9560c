/* Keeps enough open files free for the agent to work, however many ranks attach. */
#pragma once

#include "agent/ranks/attached.h"

/* Closes the descriptors that we hold for it, if too few would be left. */
void file_reserve_keep(struct attached *attached);

/* `effect` ends the sentence "the limit is too low, so...". `attached` may be NULL. */
void file_reserve_warn(struct agent *agent, struct attached *attached, const char *effect);
