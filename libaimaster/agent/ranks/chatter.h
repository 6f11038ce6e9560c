/* Tells output that shows progress from the chatter of a monitor thread or a loader worker. */
#pragma once

#include "agent/ranks/progress_bar.h"
#include "base/proc.h"

struct attempt;

struct chatter {
    uint64_t line_ms;    /* of the last new line that has yet to be judged, or 0 */
    uint64_t tick_start; /* this time and the next two are in the unit of process.start */
    uint64_t first_step_start;
    uint64_t last_step_start;
    uint64_t next_count_ms;
    uint64_t count_pause_ms;
    uint64_t counted_ms;                /* when `writers` was taken */
    ARRAY(struct writer_count) writers; /* the ranks' threads and children */
    struct progress_bars bars;          /* since the last step */
};

/* To be called whenever the pages have been read. */
void chatter_note(struct attempt *attempt, bool stepped, bool new_line);

/* To be called at each scan. Marks the lines since the last one as progress, if they were. */
void chatter_judge(struct attempt *attempt, const struct processes *scan);
