/* Makes the counters of NCCL's communicators read as any group's do. */
#pragma once

#include "diagnosis/evidence.h"

/* The same subjects in the same order, with counters of their own. Peers become ranks in
 * the job. Where only enqueues were counted, a call is left once every member that it
 * needs has enqueued it. All else still belongs to `evidence`. */
struct evidence communicators_resolve(const struct evidence *evidence);
void communicators_free(struct evidence *resolved);
