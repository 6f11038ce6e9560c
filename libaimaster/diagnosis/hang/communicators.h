/* Converts the counters of NCCL's communicators to the form that other groups' counters have. */
#pragma once

#include "diagnosis/evidence.h"

/* Returns the same subjects in the same order, each with a converted copy of its counters. A peer's
 * number in the communicator becomes its rank in the job. Where only enqueues were counted, a call
 * counts as left once every member that it needs has enqueued it. Everything but the counters still
 * belongs to `evidence`. */
struct evidence communicators_resolve(const struct evidence *evidence);
void communicators_free(struct evidence *resolved);
