/* Lets the agent take this process's stacks where Yama restricts ptrace. */
#pragma once

#include <sys/types.h>

/* Allows `agent` and its descendants, unless the host may have named a tracer
 * of its own. */
void ptracer_allow(pid_t agent);
