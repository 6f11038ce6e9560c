#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rate_limit {
    unsigned per_second;
    unsigned burst;
};

/* The state of one limit. With all zeros, the whole burst is available. */
struct rate {
    uint64_t refilled_us; /* when the whole burst is available again */
};

/* Whether one more event is within the limit. If so, it is counted. */
bool rate_allows(struct rate *rate, struct rate_limit limit, uint64_t now_ms);
