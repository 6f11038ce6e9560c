/* The part of NVML that we use, which is loaded at run time. A test compares this file with
 * NVIDIA's header. */
#pragma once

#define NVML_LIBRARY "libnvidia-ml.so.1"

enum {
    NVML_STATUS_NOT_SUPPORTED = 3,
    NVML_STATUS_TIMEOUT = 10,
    NVML_STATUS_GPU_IS_LOST = 15,
    NVML_STATUS_RESET_REQUIRED = 16,

    NVML_EVENT_XID = 8,
    NVML_SENSOR_GPU = 0,
    NVML_ECC_UNCORRECTED = 1,
    NVML_ECC_SINCE_DRIVER_LOAD = 0,
};

#define NVML_NO_INSTANCE 0xffffffffU

struct nvml_utilization {
    unsigned gpu;
    unsigned memory;
};

struct nvml_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};

struct nvml_process {
    unsigned pid; /* with most drivers, in the machine's pid namespace and not a container's */
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId;
    unsigned computeInstanceId;
};

struct nvml_event {
    void *device;
    unsigned long long eventType;
    unsigned long long eventData;
    unsigned gpuInstanceId;
    unsigned computeInstanceId;
};

/* Each returns 0 or a status. The first is deprecated, and we can do without it. */
#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlDeviceGetTemperature, void *, int, unsigned *)                                           \
    X(nvmlInit_v2, void)                                                                           \
    X(nvmlDeviceGetCount_v2, unsigned *)                                                           \
    X(nvmlDeviceGetHandleByIndex_v2, unsigned, void **)                                            \
    X(nvmlDeviceGetUtilizationRates, void *, struct nvml_utilization *)                            \
    X(nvmlDeviceGetMemoryInfo, void *, struct nvml_memory *)                                       \
    X(nvmlDeviceGetTotalEccErrors, void *, int, int, unsigned long long *)                         \
    X(nvmlDeviceGetComputeRunningProcesses_v3, void *, unsigned *, struct nvml_process *)          \
    X(nvmlEventSetCreate, void **)                                                                 \
    X(nvmlDeviceRegisterEvents, void *, unsigned long long, void *)                                \
    X(nvmlEventSetWait_v2, void *, struct nvml_event *, unsigned)
