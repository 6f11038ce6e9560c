/* The few faults of a log that may be what ended it, and the choice among them. */
#pragma once

#include "diagnosis/fault.h"

/* The best of each sort so far, so that memory does not grow with the log. */
struct suspects {
    struct fault cause;     /* a traceback or an abort of the process's own */
    struct fault echo;      /* a victim's error */
    struct fault report;    /* a launcher's or shell's word on how a process ended */
    struct fault hint;      /* a library's error that was only logged */
    struct fault remark;    /* any other line that reads like an error */
    struct fault announced; /* the last incident, in a log of our own console */
    uint64_t last_death;    /* the last line of any fault that was not caught */
    bool merged;            /* the log holds more than one process */
    bool forced;            /* a launcher has killed the survivors */
};

void suspects_add(struct suspects *suspects, const struct fault *fault);

/* The fault that ended the process, whose output ends at `end`. If none did, its
 * certainty is CERTAINTY_ABSENT. */
struct fault suspects_choose(const struct suspects *suspects, struct place end,
                             const struct death *death);
