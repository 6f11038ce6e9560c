/* The end of an attempt whose processes are gone. */
#pragma once

#include "agent/attempt.h"

/* Tells the coordinator that nothing of it is left. It is kept, as evidence, until it is freed. */
void attempt_declare_gone(struct attempt *attempt);

void attempt_close_keeper_socket(struct attempt *attempt);
void attempt_free(struct attempt *attempt);
