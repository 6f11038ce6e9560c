/* Which of the job's sockets lead outside it, and what those of TCP have carried. */
#pragma once

#include "agent/state.h"

/* Brings the sockets among every attempt's transfers up to date. */
void sockets_read(struct agent *agent, uint64_t now_ms);
