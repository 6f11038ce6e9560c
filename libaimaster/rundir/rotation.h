/* Keeps events.jsonl within its share of the disk. A full file becomes events.jsonl.1, and the new
 * one starts with an event that says so and holds the totals of all the events before it. */
#pragma once

#include "rundir/event_log.h"

/* Initialise it with zeros. */
struct rotation {
    uint64_t first_line_size; /* not counted, or large totals alone would fill each file */
};

void rotation_tick(struct rotation *rotation, struct event_log *events);
