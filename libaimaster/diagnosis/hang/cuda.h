/* What the CUDA probe's evidence means. */
#pragma once

#include "diagnosis/evidence.h"

enum cuda_cause {
    CUDA_CAUSE_PROGRAM,  /* most likely */
    CUDA_CAUSE_EITHER,   /* the program or its GPU */
    CUDA_CAUSE_HARDWARE, /* beyond doubt */
    CUDA_CAUSE_PEER,     /* it may only result from another GPU's fault */
};

/* An error that kills the context: every later call fails with it. */
struct cuda_error {
    uint32_t code;
    enum cuda_cause cause;
    const char *text; /* as cudaGetErrorString has it */
};

/* Those that say most about the cause come first. The last row has the code 0. */
extern const struct cuda_error cuda_fatal_errors[];

/* NULL for an error that a program can survive. */
const struct cuda_error *cuda_error_find(uint32_t code);

/* Whether it is fatal, and not the result of another GPU's fault. */
bool cuda_error_is_own(uint32_t code);
bool cuda_error_is_hardware(uint32_t code);

/* One line, or NULL if there is nothing to say. free() it. */
char *cuda_describe(const struct evidence_cuda *cuda);

/* A rank that works on its GPU launches a kernel more often than this. */
#define CUDA_LAUNCH_PAUSE_MS 5000
