/* The kinds of error that a diagnosis names. */
#pragma once

enum category {
    CATEGORY_UNKNOWN,
    CATEGORY_USER_CODE,
    CATEGORY_CONFIG,
    CATEGORY_NUMERICS,
    CATEGORY_GPU_OOM,
    CATEGORY_HOST_OOM,
    CATEGORY_GPU_HARDWARE,
    CATEGORY_NETWORK,
    CATEGORY_PEER_LOST,
    CATEGORY_COLLECTIVE_TIMEOUT,
    CATEGORY_STORAGE,
    CATEGORY_PREEMPTED,
    CATEGORY_CRASH,
    CATEGORY_HANG,
    CATEGORY_NONE, /* the process succeeded */
};

const char *category_name(enum category category);

struct diagnosis;

/* CATEGORY_NONE for a name that is not in this enum, as those of hangs are not. */
enum category diagnosis_category(const struct diagnosis *diagnosis);
