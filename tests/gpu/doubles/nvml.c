/* Stands in for NVML. The file "events" has a line "GPU XID INSTANCE" for each event. */
#include "helpers/gpu/nvml.h"

#include <stdlib.h>
#include <unistd.h>

#include "facts.h"

#define DECLARE(name, ...) int name(__VA_ARGS__);
NVML_FUNCTIONS(DECLARE)

enum { INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7 };

static unsigned long long registered[64];
static FILE *events;

static int index_of(void *device)
{
    return (int)((unsigned long long *)device - registered);
}

static int status_of(void *device)
{
    return (int)fact(index_of(device), "status", 0);
}

int nvmlInit_v2(void)
{
    fact_count("starts");
    return (int)fact(-1, "nvml_status", 0);
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = (unsigned)fact(-1, "count", 0);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device)
{
    *device = &registered[index];
    return status_of(*device);
}

int nvmlDeviceGetUtilizationRates(void *device, struct nvml_utilization *out)
{
    *out = (struct nvml_utilization){(unsigned)fact(index_of(device), "utilization", 0), 1};
    return status_of(device);
}

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *out)
{
    if (index_of(device) == 0) {
        fact_count("rounds");
    }
    fact_misbehave(index_of(device));
    out->total = 80ULL << 30;
    out->used = (unsigned long long)fact(index_of(device), "used", 0);
    out->free = out->total - out->used;
    return status_of(device);
}

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *out)
{
    long long temperature = fact(index_of(device), "temperature", -1);
    *out = (unsigned)temperature;
    return sensor != NVML_SENSOR_GPU ? INVALID_ARGUMENT
           : temperature < 0         ? NVML_STATUS_NOT_SUPPORTED
                                     : status_of(device);
}

int nvmlDeviceGetTotalEccErrors(void *device, int type, int period, unsigned long long *out)
{
    bool uncorrected = type == NVML_ECC_UNCORRECTED && period == NVML_ECC_SINCE_DRIVER_LOAD;
    *out = (unsigned long long)fact(index_of(device), uncorrected ? "ecc" : "corrected", 0);
    return status_of(device);
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct nvml_process *out)
{
    FILE *file = fact_open(index_of(device), "pids", "re");
    unsigned room = *count;
    *count = 0;
    for (char line[32]; file && fgets(line, sizeof line, file); ++*count) {
        if (*count < room) {
            out[*count] = (struct nvml_process){.pid = (unsigned)strtoul(line, NULL, 10)};
        }
    }
    if (file) {
        fclose(file);
    }
    return *count > room ? INSUFFICIENT_SIZE : status_of(device);
}

/* Events from before are not recorded. */
int nvmlEventSetCreate(void **set)
{
    *set = events = fact_open(-1, "events", "a+e");
    return fseek(events, 0, SEEK_END);
}

int nvmlDeviceRegisterEvents(void *device, unsigned long long types, void *set)
{
    registered[index_of(device)] = types;
    return set == events ? 0 : INVALID_ARGUMENT;
}

int nvmlEventSetWait_v2(void *set, struct nvml_event *out, unsigned timeout_ms)
{
    for (unsigned waited_ms = 0; waited_ms < timeout_ms; waited_ms += 20) {
        char line[64];
        clearerr(set);
        while (fgets(line, sizeof line, set)) {
            char *at = line;
            unsigned long long *device = &registered[strtoul(at, &at, 10)];
            *out = (struct nvml_event){device, NVML_EVENT_XID, strtoull(at, &at, 10), 0, 0};
            out->gpuInstanceId = out->computeInstanceId = (unsigned)strtol(at, &at, 10);
            if (*device & NVML_EVENT_XID) {
                return 0;
            }
        }
        usleep(20000);
    }
    return NVML_STATUS_TIMEOUT;
}
