/* Reads an attempt's progress from its pages and output, and sums it up for the coordinator. */
#pragma once

#include "agent/attempt.h"

/* Marks the progress since the last call. */
void sample_read_pages(struct attempt *attempt);

Wire__Sample *sample_new(struct attempt *attempt);
void sample_free(Wire__Sample *sample);

/* Sends one as an event, which unlike a heartbeat is sure to arrive. */
void sample_post(struct attempt *attempt);
