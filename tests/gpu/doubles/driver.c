/* Stands in for CUDA's driver: a small GPU in host memory, with the faults that a test asks for. */
#include "helpers/gpu/driver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "facts.h"
#include "ptx.h"

#define DECLARE(name, ...) int name(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

enum { INVALID_CONTEXT = 201, NOT_FOUND = 500, MIB = 1 << 20 };

static int gpu = -1;
static bool is_current;
static char *memory;

static char *at(device_address address)
{
    char *place = (char *)address; // NOLINT(performance-no-int-to-ptr): it came as one.
    /* With an address line stuck, two halves are the same memory. */
    return fact(gpu, "aliased", 0) ? memory + (place - memory) % (16 * MIB) : place;
}

int cuInit(unsigned flags)
{
    fact_misbehave(-1);
    return flags ? 1 : (int)fact(-1, "init_error", fact(-1, "count", 0) ? 0 : DRIVER_NO_DEVICE);
}

int cuGetErrorString(int error, const char **text)
{
    *text = error == 214 ? "uncorrectable ECC error encountered" : "some error";
    return 0;
}

int cuDeviceGetCount(int *count)
{
    fact_count("checks");
    *count = (int)fact(-1, "count", 0);
    return 0;
}

int cuDeviceGet(int *device, int index)
{
    *device = gpu = index;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, (size_t)size, "Double %c", 'A' + device);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = &gpu;
    return (int)fact(device, "context_error", 0);
}

int cuDeviceGetPCIBusId(char *id, int size, int device)
{
    snprintf(id, (size_t)size, "0000:%02X:00.0", 0x10 + device);
    return 0;
}

int cuCtxSetCurrent(void *context)
{
    is_current = context == &gpu;
    return 0;
}

int cuCtxSynchronize(void)
{
    fact_misbehave(gpu);
    return (int)fact(gpu, "kernel_error", 0);
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = 128 * MIB;
    *total_bytes = *free_bytes + (size_t)fact(gpu, "used", 0);
    return is_current ? 0 : INVALID_CONTEXT;
}

int cuMemAlloc_v2(device_address *address, size_t size)
{
    memory = malloc(size);
    *address = (device_address)memory;
    return size > 128 * MIB ? DRIVER_OUT_OF_MEMORY : 0;
}

int cuMemAllocHost_v2(void **address, size_t size)
{
    *address = malloc(size);
    return 0;
}

int cuMemcpyHtoD_v2(device_address to, const void *from, size_t size)
{
    memcpy(at(to), from, size);
    if (fact(gpu, "stuck_bit", -1) >= 0) {
        at(to)[12345] = (char)((at(to)[12345] & ~1) | fact(gpu, "stuck_bit", 0));
    }
    usleep((unsigned)fact(gpu, "copy_ms", 0) * 1000);
    return 0;
}

int cuMemcpyDtoH_v2(void *to, device_address from, size_t size)
{
    memcpy(to, at(from), size);
    return 0;
}

int cuModuleLoadData(void **module, const void *text)
{
    *module = (void *)text;
    return (int)fact(gpu, "module_error", 0);
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = strstr(module, entry);
    return *function ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned rows, unsigned layers,
                   unsigned threads, unsigned high, unsigned deep, unsigned shared, void *stream,
                   void **parameters, void **extra)
{
    if (rows * layers * high * deep != 1 || shared || stream || extra) {
        return 1;
    }
    unsigned skipped = (unsigned)fact(gpu, "skipped_blocks", 0);
    ptx_run(function, blocks - skipped, threads, *(device_address *)parameters[0]);
    return 0;
}
