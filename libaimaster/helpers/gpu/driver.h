/* The part of CUDA's driver API that we use, which is loaded at run time. Unlike CUDA's runtime,
 * the driver is on every node that has a GPU, and is the same for CUDA 12 and 13. A test compares
 * this file with NVIDIA's header. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DRIVER_LIBRARY "libcuda.so.1"

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_STUB_LIBRARY = 34,
    DRIVER_DEVICE_UNAVAILABLE = 46,
    DRIVER_NO_DEVICE = 100,
    DRIVER_INVALID_PTX = 218,
    DRIVER_JIT_COMPILER_NOT_FOUND = 221,
    DRIVER_UNSUPPORTED_PTX_VERSION = 222,
    DRIVER_JIT_COMPILATION_DISABLED = 223,
};

typedef unsigned long long device_address;

/* Each returns 0 or an error. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetPCIBusId, char *, int, int)                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, device_address *, size_t)                                                     \
    X(cuMemAllocHost_v2, void **, size_t)                                                          \
    X(cuMemcpyHtoD_v2, device_address, const void *, size_t)                                       \
    X(cuMemcpyDtoH_v2, void *, device_address, size_t)                                             \
    X(cuModuleLoadData, void **, const void *)                                                     \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)
