/* Reads what the CUDA and NCCL probes have left in a page. */
#pragma once

#include "diagnosis/hang/cuda.h"
#include "worker/page.h"

/* The most telling of the errors that have killed its context, or NULL. */
const struct cuda_error *probe_fatal_error(const struct page_cuda *cuda);

bool probe_uses_nccl(const struct page *page);

/* How long a thread has been in one call, or 0 if none has been for long. */
uint64_t probe_blocked_ms(const struct page_cuda *cuda);

/* Whether the rank has launched kernels, but none for longer than a healthy rank would pause. */
bool probe_has_stopped_launching(const struct page_cuda *cuda);

struct evidence_cuda probe_evidence(const struct page_cuda *cuda, bool alive);
