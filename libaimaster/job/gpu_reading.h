#pragma once

#include <stdint.h>

#define NODE_GPUS_MAX 64

/* One GPU, as NVML last showed it. -1 where that is not known. */
struct gpu_reading {
    int index;
    int utilization_percent;
    int temperature_c;
    int64_t memory_used_bytes;
    int64_t memory_total_bytes;
};
