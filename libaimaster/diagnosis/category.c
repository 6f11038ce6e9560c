/* The names of categories, verdicts and roles, and the advice for each category. */
#include <string.h>

#include "base/alloc.h"
#include "diagnosis/category.h"
#include "diagnosis/diagnosis.h"

static const struct {
    const char *name;
    const char *advice;
} categories[] = {
    [CATEGORY_UNKNOWN] = {"unknown", "Run it once more. If the error returns, --fatal-error or "
                                     "--retryable-error can settle how it is treated."},
    [CATEGORY_USER_CODE] = {"user_code", "Fix the code or its data: a restart would fail the "
                                         "same way."},
    [CATEGORY_CONFIG] = {"config", "Check the arguments, paths, packages, drivers and limits "
                                   "(such as the size of /dev/shm) that the error names."},
    [CATEGORY_NUMERICS] = {"numerics", "Check the data at that step, and try a lower learning "
                                       "rate or bf16. If it is always one rank, suspect its GPU."},
    [CATEGORY_GPU_OOM] = {"gpu_oom", "Use a smaller batch, activation checkpointing or sharding, "
                                     "and check that no other process holds the GPU's memory."},
    [CATEGORY_HOST_OOM] = {"host_oom", "Ask for more memory or use fewer loader workers. If it "
                                       "comes after hours, look for a leak."},
    [CATEGORY_GPU_HARDWARE] = {"gpu_hardware", "Restart. If it returns on that node, look for Xid "
                                               "lines in dmesg and take the node out of service."},
    [CATEGORY_NETWORK] = {"network", "Restart. If it returns, check the address, port or link "
                                     "that the error names; NCCL_DEBUG=INFO shows NCCL's."},
    [CATEGORY_PEER_LOST] = {"peer_lost", "Another process ended first. Find the earliest error "
                                         "in the other ranks' logs."},
    [CATEGORY_COLLECTIVE_TIMEOUT] = {"collective_timeout",
                                     "This rank was waiting. Find the one that did not arrive: "
                                     "it is usually the one with no timeout in its log."},
    [CATEGORY_STORAGE] = {"storage", "Check the file system's health, space and quota, and that "
                                     "the file is whole and only one rank writes it."},
    [CATEGORY_PREEMPTED] = {"preempted", "It was stopped from outside. Resume from the last "
                                         "checkpoint, in a new allocation if this one has ended."},
    [CATEGORY_CRASH] = {"crash", "Run it once more, with PYTHONFAULTHANDLER=1 (and "
                                 "CUDA_LAUNCH_BLOCKING=1 for a GPU error) to find the place."},
    [CATEGORY_HANG] = {"hang", "Read the stacks that were saved with the incident, starting with "
                               "the rank that it names."},
    [CATEGORY_NONE] = {"none", NULL},
};

const char *category_name(enum category category)
{
    return categories[category].name;
}

enum category diagnosis_category(const struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < CATEGORY_NONE; i++) {
        if (strcmp(diagnosis->category, categories[i].name) == 0) {
            return (enum category)i;
        }
    }
    return CATEGORY_NONE;
}

const char *diagnosis_advice(const struct diagnosis *diagnosis)
{
    enum category category = diagnosis_category(diagnosis);
    if (category == CATEGORY_UNKNOWN && diagnosis->verdict != VERDICT_UNKNOWN) {
        return diagnosis->sigkill
                   ? "Look for the OOM killer in dmesg, and for an eviction in the scheduler's log."
                   : NULL;
    }
    return categories[category].advice;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {
        [VERDICT_UNKNOWN] = "unknown", [VERDICT_RETRY] = "retry", [VERDICT_FATAL] = "fatal"};
    return names[verdict];
}

const char *blame_name(enum blame blame)
{
    static const char *const names[] = {
        [BLAME_UNKNOWN] = "unknown", [BLAME_ROOT] = "root", [BLAME_VICTIM] = "victim"};
    return names[blame];
}
