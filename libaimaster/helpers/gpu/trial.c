#include "helpers/gpu/trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "helpers/gpu/driver.h"
#include "helpers/gpu/kernel.h"
#include "helpers/gpu/table.h"
#include "base/text.h"

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define CHUNK_BYTES (16 * MIB)
#define CHUNK_WORDS (CHUNK_BYTES / sizeof(uint32_t))
#define MOST_TESTED_BYTES GIB
#define OWN_BYTES (2 * GIB) /* more than the driver and our own context take */

/* One lane of PCIe 3 carries about 1 GB/s, and a sound slot has four or more. */
#define POOR_GBPS 2.0
#define BROKEN_GBPS 0.25
#define MORE_COPIES 10 /* before a node fails for being slow */

#define SAY(array, ...) snprintf(array, sizeof(array), __VA_ARGS__)

struct driver {
    DRIVER_FUNCTIONS(TABLE_MEMBER)
};

/* Nothing here is given back: the process ends with the trial. */
struct bench {
    struct driver cuda;
    struct trial *trial;
    device_address device;
    uint32_t *host;
};

static const char *error_text(const struct bench *bench, int error)
{
    const char *text = NULL;
    return bench->cuda.cuGetErrorString(error, &text) == 0 && text ? text : "unknown error";
}

static bool succeeds(struct bench *bench, int error)
{
    if (error) {
        SAY(bench->trial->failure, "CUDA error %d while %s: %s", error, bench->trial->stage,
            error_text(bench, error));
    }
    return !error;
}

/* False with no failure means that there is no driver, or no GPU. */
static bool start(struct bench *bench)
{
    struct driver *table = &bench->cuda;
    TEXT_COPY(bench->trial->stage, "starting the driver");
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library) {
        return false;
    }
    const char *missing = NULL;
    DRIVER_FUNCTIONS(TABLE_LOAD)
    if (missing) {
        SAY(bench->trial->failure, DRIVER_LIBRARY " has no %s", missing);
        return false;
    }
    int error = table->cuInit(0);
    bench->trial->has_driver = error != DRIVER_STUB_LIBRARY;
    return error != DRIVER_STUB_LIBRARY && error != DRIVER_NO_DEVICE && succeeds(bench, error);
}

void trial_count(struct trial *trial)
{
    struct bench bench = {.trial = trial};
    if (start(&bench)) {
        succeeds(&bench, bench.cuda.cuDeviceGetCount(&trial->count));
    }
}

/* A GPU that others have filled, or hold exclusively, is not broken. */
static bool obtains(struct bench *bench, int error)
{
    if (error != DRIVER_OUT_OF_MEMORY && error != DRIVER_DEVICE_UNAVAILABLE) {
        return succeeds(bench, error);
    }
    bench->trial->busy = true;
    SAY(bench->trial->warning, "it was not tested: %s", error_text(bench, error));
    return false;
}

static bool open_device(struct bench *bench, int index)
{
    const struct driver *cuda = &bench->cuda;
    struct trial *trial = bench->trial;
    int device;
    void *context;
    TEXT_COPY(trial->stage, "making a context");
    return succeeds(bench, cuda->cuDeviceGet(&device, index)) &&
           succeeds(bench, cuda->cuDeviceGetName(trial->name, sizeof trial->name, device)) &&
           succeeds(bench, cuda->cuDeviceGetPCIBusId(trial->bus, sizeof trial->bus, device)) &&
           obtains(bench, cuda->cuDevicePrimaryCtxRetain(&context, device)) &&
           succeeds(bench, cuda->cuCtxSetCurrent(context));
}

/* Takes a quarter of what is free at most, since another job may be using the GPU. */
static size_t take_memory(struct bench *bench)
{
    struct trial *trial = bench->trial;
    size_t free_bytes;
    size_t total_bytes;
    TEXT_COPY(trial->stage, "allocating memory");
    if (!succeeds(bench, bench->cuda.cuMemGetInfo_v2(&free_bytes, &total_bytes))) {
        return 0;
    }
    trial->total_bytes = total_bytes;
    trial->held_bytes = total_bytes - MIN(free_bytes, total_bytes);
    if (trial->held_bytes > OWN_BYTES) {
        trial->busy = trial->held_bytes > total_bytes / 2;
        SAY(trial->warning, "other processes hold %.1f of its %.1f GiB; nvidia-smi lists them",
            (double)trial->held_bytes / GIB, (double)total_bytes / GIB);
    }
    size_t chunks = MAX(MIN(free_bytes / 4, MOST_TESTED_BYTES) / CHUNK_BYTES, 1);
    void *host = NULL;
    bool taken = obtains(bench, bench->cuda.cuMemAlloc_v2(&bench->device, chunks * CHUNK_BYTES)) &&
                 obtains(bench, bench->cuda.cuMemAllocHost_v2(&host, CHUNK_BYTES));
    bench->host = host;
    return taken ? chunks : 0;
}

/* No two words are alike, so one that lands in the wrong place shows. */
static uint32_t pattern(size_t word, uint32_t flip)
{
    return (uint32_t)(word + 1) * UINT32_C(2654435761) ^ flip;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The best of the copies counts: the others may have met a busy host. */
static bool copy_chunk(struct bench *bench, size_t chunk, bool to_device)
{
    device_address address = bench->device + chunk * CHUNK_BYTES;
    double *best = to_device ? &bench->trial->to_device_gbps : &bench->trial->to_host_gbps;
    double start_s = now_s();
    int error = to_device ? bench->cuda.cuMemcpyHtoD_v2(address, bench->host, CHUNK_BYTES)
                          : bench->cuda.cuMemcpyDtoH_v2(bench->host, address, CHUNK_BYTES);
    double gbps = CHUNK_BYTES / 1e9 / (now_s() - start_s + 1e-9);
    *best = error ? *best : MAX(*best, gbps);
    return succeeds(bench, error);
}

static bool write_chunk(struct bench *bench, size_t chunk, uint32_t flip)
{
    for (size_t i = 0; i < CHUNK_WORDS; i++) {
        bench->host[i] = pattern(chunk * CHUNK_WORDS + i, flip);
    }
    return copy_chunk(bench, chunk, true);
}

static bool verify_chunk(struct bench *bench, size_t chunk, uint32_t flip)
{
    /* Else a copy that does nothing would pass. */
    memset(bench->host, 0, CHUNK_BYTES);
    bool sound = copy_chunk(bench, chunk, false);
    for (size_t i = 0, word = chunk * CHUNK_WORDS; sound && i < CHUNK_WORDS; i++, word++) {
        sound = bench->host[i] == pattern(word, flip);
        if (!sound) {
            SAY(bench->trial->failure, "its memory gave back %08" PRIx32 " for %08" PRIx32,
                bench->host[i], pattern(word, flip));
        }
    }
    return sound;
}

/* Every bit is written both ways. */
static bool test_memory(struct bench *bench, size_t chunks)
{
    TEXT_COPY(bench->trial->stage, "testing its memory");
    bool sound = true;
    for (uint32_t pass = 0; pass < 2; pass++) {
        for (size_t chunk = 0; sound && chunk < chunks; chunk++) {
            sound = write_chunk(bench, chunk, -pass);
        }
        for (size_t chunk = 0; sound && chunk < chunks; chunk++) {
            sound = verify_chunk(bench, chunk, -pass);
        }
    }
    bench->trial->tested_bytes = sound ? chunks * CHUNK_BYTES : 0;
    return sound;
}

/* A container may lack the driver's compiler, which says nothing of the GPU. */
static bool load_kernel(struct bench *bench, void **kernel)
{
    void *module;
    int error = bench->cuda.cuModuleLoadData(&module, KERNEL_PTX);
    if (error == DRIVER_INVALID_PTX || error == DRIVER_JIT_COMPILER_NOT_FOUND ||
        error == DRIVER_UNSUPPORTED_PTX_VERSION || error == DRIVER_JIT_COMPILATION_DISABLED) {
        SAY(bench->trial->warning, "no kernel was run: %s", error_text(bench, error));
        return false;
    }
    return succeeds(bench, error) &&
           succeeds(bench, bench->cuda.cuModuleGetFunction(kernel, module, KERNEL_NAME));
}

static void test_kernel(struct bench *bench)
{
    const struct driver *cuda = &bench->cuda;
    TEXT_COPY(bench->trial->stage, "running a kernel");
    void *kernel;
    void *parameters[] = {&bench->device};
    bool sound = load_kernel(bench, &kernel) && write_chunk(bench, 0, 0) &&
                 succeeds(bench, cuda->cuLaunchKernel(kernel, KERNEL_BLOCKS, 1, 1, KERNEL_THREADS,
                                                      1, 1, 0, NULL, parameters, NULL)) &&
                 succeeds(bench, cuda->cuCtxSynchronize()) && copy_chunk(bench, 0, false);
    for (uint32_t i = 0; sound && i < KERNEL_WORDS; i++) {
        uint32_t right = kernel_result(pattern(i, 0), i);
        sound = bench->host[i] == right;
        if (!sound) {
            SAY(bench->trial->failure, "a kernel computed %08" PRIx32 " for %08" PRIx32,
                bench->host[i], right);
        }
    }
    bench->trial->computed = sound;
}

static void judge_copies(struct bench *bench)
{
    struct trial *trial = bench->trial;
    TEXT_COPY(trial->stage, "timing copies");
    double gbps = MIN(trial->to_device_gbps, trial->to_host_gbps);
    for (int tries = 0; gbps < BROKEN_GBPS && tries < MORE_COPIES && !*trial->failure; tries++) {
        copy_chunk(bench, 0, trial->to_device_gbps < trial->to_host_gbps);
        gbps = MIN(trial->to_device_gbps, trial->to_host_gbps);
    }
    if (gbps < BROKEN_GBPS && trial->held_bytes <= OWN_BYTES && !*trial->failure) {
        SAY(trial->failure, "it copies at only %.2f GB/s", gbps);
    } else if (gbps < POOR_GBPS && !*trial->warning) {
        SAY(trial->warning, "it copies at only %.2f GB/s; look at its PCIe link", gbps);
    }
}

void trial_gpu(struct trial *trial, int index)
{
    struct bench bench = {.trial = trial};
    bool started = start(&bench);
    if (!started && !*trial->failure) {
        TEXT_COPY(trial->failure, "it was there a moment ago, and is gone");
    }
    size_t chunks = started && open_device(&bench, index) ? take_memory(&bench) : 0;
    if (chunks && test_memory(&bench, chunks)) {
        test_kernel(&bench);
        judge_copies(&bench);
    }
}
