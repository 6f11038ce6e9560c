/* Stands in for rundir/report.c, which would take most of a run's time. The fuzzer leaves this
 * file out, and so links the real one. */
#include "rundir/report.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

bool report_put(FILE *out, const struct job *job, const struct report_frame *frame)
{
    return true;
}

char *report_text(const struct job *job, const struct report_frame *frame)
{
    return alloc_copy("");
}

uint64_t report_hash(const struct job *job, const struct report_frame *frame)
{
    return 0;
}

/* NOLINTEND(misc-unused-parameters) */
