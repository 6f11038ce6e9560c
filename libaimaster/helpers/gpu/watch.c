/* Prints what NVML reports. Deciding whether a GPU is faulty is left to the reader. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "helpers/gpu/nvml.h"
#include "helpers/gpu/program.h"
#include "helpers/gpu/table.h"
#include "job/gpu_reading.h"

enum { PERIOD_MS = 1000, MOST_PROCESSES = 256 };

struct nvml {
    NVML_FUNCTIONS(TABLE_MEMBER)
};

struct device {
    void *handle;    /* NULL if we may not use the GPU, or it was lost before we started */
    int64_t errors;  /* uncorrectable ones; -1 until a count has been read */
    int lost_status; /* the status with which it was reported lost, or 0 */
    uint64_t xid;    /* the last one reported in this period */
};

struct watcher {
    struct nvml nvml;
    void *events; /* NULL if the driver has none */
    unsigned count;
    struct device devices[NODE_GPUS_MAX];
};

static bool load(struct nvml *table)
{
    void *library = dlopen(NVML_LIBRARY, RTLD_NOW);
    const char *missing = NULL;
    if (!library) {
        return false;
    }
    NVML_FUNCTIONS(TABLE_LOAD)
    return !missing || strcmp(missing, "nvmlDeviceGetTemperature") == 0;
}

static void print_line(json_t *line)
{
    if (json_dumpf(line, stdout, JSON_COMPACT) != 0 || puts("") < 0 || fflush(stdout) != 0) {
        exit(0); /* The agent has gone. */
    }
    json_decref(line);
}

static void print_event(const char *event, unsigned index, uint64_t xid, bool partial)
{
    print_line(json_pack("{sssisIsb}", "event", event, "gpu", index, "xid", (json_int_t)xid,
                         "partial", partial));
}

/* Only an increase is reported, because the count may include errors from before the job. */
static void read_errors(struct watcher *self, unsigned index)
{
    struct device *device = &self->devices[index];
    unsigned long long count;
    if (self->nvml.nvmlDeviceGetTotalEccErrors(device->handle, NVML_ECC_UNCORRECTED,
                                               NVML_ECC_SINCE_DRIVER_LOAD, &count) == 0) {
        if (device->errors >= 0 && (int64_t)count > device->errors) {
            print_event("ecc", index, 0, false);
        }
        device->errors = (int64_t)count;
    }
}

static void read_memory(struct watcher *self, unsigned index, json_t *reading)
{
    struct device *device = &self->devices[index];
    struct nvml_memory memory;
    int status = self->nvml.nvmlDeviceGetMemoryInfo(device->handle, &memory);
    if (status == 0) {
        json_object_set_new(reading, "used", json_integer((json_int_t)memory.used));
        json_object_set_new(reading, "total", json_integer((json_int_t)memory.total));
        device->lost_status = 0;
    } else if ((status == NVML_STATUS_GPU_IS_LOST || status == NVML_STATUS_RESET_REQUIRED) &&
               device->lost_status != status) {
        print_event(status == NVML_STATUS_GPU_IS_LOST ? "lost" : "reset", index, 0, false);
        device->lost_status = status;
    }
}

/* What cannot be read is left out. */
static json_t *read_device(struct watcher *self, unsigned index)
{
    const struct nvml *nvml = &self->nvml;
    void *handle = self->devices[index].handle;
    json_t *reading = json_object();
    if (!handle) {
        return reading;
    }
    read_memory(self, index, reading);
    read_errors(self, index);
    struct nvml_utilization utilization;
    if (nvml->nvmlDeviceGetUtilizationRates(handle, &utilization) == 0) {
        json_object_set_new(reading, "utilization", json_integer(utilization.gpu));
    }
    unsigned temperature;
    if (nvml->nvmlDeviceGetTemperature &&
        nvml->nvmlDeviceGetTemperature(handle, NVML_SENSOR_GPU, &temperature) == 0) {
        json_object_set_new(reading, "temperature", json_integer(temperature));
    }
    struct nvml_process processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    if (nvml->nvmlDeviceGetComputeRunningProcesses_v3(handle, &count, processes) == 0) {
        json_t *pids = json_array();
        for (unsigned i = 0; i < MIN(count, MOST_PROCESSES); i++) {
            json_array_append_new(pids, json_integer(processes[i].pid));
        }
        json_object_set_new(reading, "pids", pids);
    }
    return reading;
}

static void read_devices(struct watcher *self)
{
    json_t *readings = json_array();
    for (unsigned index = 0; index < self->count; index++) {
        self->devices[index].xid = 0;
        json_array_append_new(readings, read_device(self, index));
    }
    print_line(json_pack("{so}", "gpus", readings));
}

static void await_event(struct watcher *self, unsigned timeout_ms)
{
    struct nvml_event event;
    int status = self->events ? self->nvml.nvmlEventSetWait_v2(self->events, &event, timeout_ms)
                              : NVML_STATUS_NOT_SUPPORTED;
    /* Once a GPU is lost, every wait fails at once, so sleep instead. */
    if (status != 0 && status != NVML_STATUS_TIMEOUT) {
        usleep(MIN(timeout_ms, TICK_MS) * 1000);
    }
    for (unsigned index = 0; status == 0 && index < self->count; index++) {
        struct device *device = &self->devices[index];
        if (event.device == device->handle && event.eventType == NVML_EVENT_XID &&
            event.eventData != device->xid) {
            device->xid = event.eventData;
            print_event("xid", index, event.eventData, event.gpuInstanceId != NVML_NO_INSTANCE);
        }
    }
}

int watch(void)
{
    static struct watcher self;
    const struct nvml *nvml = &self.nvml;
    if (!load(&self.nvml) || nvml->nvmlInit_v2() != 0 ||
        nvml->nvmlDeviceGetCount_v2(&self.count) != 0 || self.count == 0) {
        return 0;
    }
    self.count = MIN(self.count, NODE_GPUS_MAX);
    if (nvml->nvmlEventSetCreate(&self.events) != 0) {
        self.events = NULL;
    }
    for (unsigned index = 0; index < self.count; index++) {
        struct device *device = &self.devices[index];
        device->errors = -1;
        if (nvml->nvmlDeviceGetHandleByIndex_v2(index, &device->handle) != 0) {
            device->handle = NULL;
        } else if (self.events) {
            nvml->nvmlDeviceRegisterEvents(device->handle, NVML_EVENT_XID, self.events);
        }
    }
    for (;;) {
        read_devices(&self);
        uint64_t due_ms = clock_monotonic_ms() + PERIOD_MS;
        for (uint64_t now_ms; (now_ms = clock_monotonic_ms()) < due_ms;) {
            await_event(&self, (unsigned)(due_ms - now_ms));
        }
    }
}
