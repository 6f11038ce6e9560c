#include "base/rate.h"

bool rate_allows(struct rate *rate, struct rate_limit limit, uint64_t now_ms)
{
    uint64_t now_us = now_ms * 1000;
    uint64_t interval_us = 1000000 / limit.per_second;
    uint64_t until_us = (rate->refilled_us > now_us ? rate->refilled_us : now_us) + interval_us;
    if (until_us - now_us > limit.burst * interval_us) {
        return false;
    }
    rate->refilled_us = until_us;
    return true;
}
