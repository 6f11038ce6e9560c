/* Joining a job: the agent's Hello, and the coordinator's Welcome or Refusal. */
#pragma once

#include "agent/state.h"

void join_send_hello(struct agent *agent);
void join_take_welcome(struct agent *agent, const Wire__Welcome *welcome);

/* `attempt_id` is 0 if the whole node is refused, and else that of one external rank. */
void join_take_refusal(struct agent *agent, uint64_t attempt_id, const char *reason);

/* Says where the logs and the report are, the first time that it is called. */
void join_say_where(struct agent *agent);

void join_free(struct agent *agent);
