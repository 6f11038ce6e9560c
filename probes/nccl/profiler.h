/* The parts of NCCL's profiler interface that the plugin uses: version 4 (NCCL 2.27) and
 * version 5 (2.28), which later releases also load. NCCL installs no header for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum nccl_event_type {
    NCCL_EVENT_GROUP = 1 << 0,
    NCCL_EVENT_COLLECTIVE = 1 << 1, /* its kernel has been launched */
    NCCL_EVENT_MESSAGE = 1 << 2,    /* likewise, for a send or a receive */
    NCCL_EVENT_CHANNEL = 1 << 6,    /* the device runs one part of one of those two */
    NCCL_EVENT_COLLECTIVE_CALL = 1 << 9,
    NCCL_EVENT_MESSAGE_CALL = 1 << 10,
};

/* Each member declares only the first fields of NCCL's struct. */
union nccl_event_detail {
    struct {
        uint64_t sequence;
        const char *function;
    } collective;
    struct {
        const char *function;
        void *buffer;
        const char *datatype;
        size_t count;
        int peer;
    } message;
    struct {
        const char *function;
    } collective_call;
    struct {
        const char *function;
        size_t count;
        const char *datatype;
        void *stream;
        bool captured; /* into a CUDA graph */
    } message_call;
};

struct nccl_event_v4 {
    uint8_t type;
    void *parent;
    int rank;
    union nccl_event_detail detail;
};

struct nccl_event_v5 {
    uint64_t type;
    void *parent;
    int rank;
    union nccl_event_detail detail;
};

struct nccl_profiler_v4 {
    const char *name;
    int (*init)(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                int member, void *log);
    int (*start)(void *context, void **handle, struct nccl_event_v4 *event);
    int (*stop)(void *handle);
    int (*record)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
};

struct nccl_profiler_v5 {
    const char *name;
    int (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int size,
                int member, void *log);
    int (*start)(void *context, void **handle, struct nccl_event_v5 *event);
    int (*stop)(void *handle);
    int (*record)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
};
