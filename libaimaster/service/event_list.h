/* The lines of GetJobEvents and GetPodEvents. Each starts with its time, and the oldest is first.
 */
#pragma once

#include "service/view.h"

struct event_list_range {
    time_t from;
    time_t until; /* 0 for no end */
    size_t most;  /* the latest ones */
};

json_t *event_list_of_job(const struct job_view *view, struct event_list_range range);
json_t *event_list_of_pod(const struct job_view *view, const struct pod *pod,
                          struct event_list_range range);
