#include "agent/gpu/probe.h"

#include "base/clock.h"

/* A call that began more recently may be one of the many that a healthy program makes. */
#define BLOCKED_MS 500

const struct cuda_error *probe_fatal_error(const struct page_cuda *cuda)
{
    for (const struct cuda_error *error = cuda_fatal_errors; error->code; error++) {
        if (cuda->errors[error->code / 64] >> error->code % 64 & 1) {
            return error;
        }
    }
    return NULL;
}

bool probe_uses_nccl(const struct page *page)
{
    bool uses = false;
    for (size_t i = 0; i < PAGE_COLLECTIVES; i++) {
        uses |= page->communicators[i].member != 0;
    }
    return uses;
}

static uint64_t age_ms(uint64_t then_ms)
{
    uint64_t now_ms = clock_monotonic_ms();
    return then_ms && then_ms < now_ms ? now_ms - then_ms : 0;
}

static const char *const calls[] = {
    [PAGE_CUDA_LAUNCH] = "a kernel launch",
    [PAGE_CUDA_COPY] = "cudaMemcpy",
    [PAGE_CUDA_DEVICE_SYNC] = "cudaDeviceSynchronize",
    [PAGE_CUDA_STREAM_SYNC] = "cudaStreamSynchronize",
    [PAGE_CUDA_EVENT_SYNC] = "cudaEventSynchronize",
};

struct wait {
    const char *call; /* NULL if there is none */
    uint64_t age_ms;
};

static struct wait find_oldest_wait(const struct page_cuda *cuda)
{
    struct wait oldest = {0};
    for (size_t i = 0; i < PAGE_CUDA_WAITS; i++) {
        uint64_t slot = cuda->waits[i];
        struct wait wait = {(slot & 0xff) < COUNT_OF(calls) ? calls[slot & 0xff] : NULL,
                            age_ms(slot >> 8)};
        if (wait.call && wait.age_ms >= BLOCKED_MS && wait.age_ms > oldest.age_ms) {
            oldest = wait;
        }
    }
    return oldest;
}

uint64_t probe_blocked_ms(const struct page_cuda *cuda)
{
    return find_oldest_wait(cuda).age_ms;
}

bool probe_has_stopped_launching(const struct page_cuda *cuda)
{
    return age_ms(cuda->launch_ms) >= CUDA_LAUNCH_PAUSE_MS;
}

struct evidence_cuda probe_evidence(const struct page_cuda *cuda, bool alive)
{
    const struct cuda_error *fatal = probe_fatal_error(cuda);
    struct wait wait = alive ? find_oldest_wait(cuda) : (struct wait){0};
    return (struct evidence_cuda){.launches = cuda->launches,
                                  .launch_age_ms = age_ms(cuda->launch_ms),
                                  .call = wait.call ? alloc_copy(wait.call) : NULL,
                                  .call_age_ms = wait.age_ms,
                                  .error = fatal ? fatal->code : cuda->last_error};
}
