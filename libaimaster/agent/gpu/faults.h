/* What a GPU's event means for the job. */
#pragma once

#include "agent/gpu/users.h"

/* Starts zeroed. */
struct gpu_faults {
    struct gpu_lists lists;
    ARRAY(uint64_t) noted; /* each event that stops nothing is told once */
};

/* Acts on one event that the GPU watcher has printed. */
void gpu_faults_take_event(struct gpu_faults *faults, struct agent *agent, const json_t *event);

/* Acts on what the ranks' own CUDA calls have returned. */
void gpu_faults_read_pages(struct agent *agent);

void gpu_faults_free(struct gpu_faults *faults);
