/* The lines of GetJobEvents and GetPodEvents, oldest first. Each starts with its time. */
#pragma once

#include "service/view.h"

struct event_list_range {
    time_t from;
    time_t until; /* 0 for no end */
    size_t most;  /* how many of the latest to give */
};

json_t *event_list_of_job(const struct job_view *view, struct event_list_range range);
json_t *event_list_of_pod(const struct job_view *view, const struct pod *pod,
                          struct event_list_range range);
