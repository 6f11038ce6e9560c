/* The metrics, the status page and the event log. It only reads the job, and never delays a
 * decision. */
#pragma once

#include <event2/event.h>

#include "rundir/report.h"
#include "rundir/run_dir.h"

struct monitor_options {
    int listener;         /* for --http, or -1 */
    const char *address;  /* where that is reached, or NULL */
    const char *on_event; /* a shell line, or NULL */
    bool per_rank_metrics;
};

/* Everything that it points to must outlive the monitor. */
struct monitor_config {
    const struct monitor_options *options;
    struct event_base *base;
    const struct job *job;
    const struct report_frame *frame;
    const struct run_dir *run_dir;
};

struct monitor;

struct monitor *monitor_new(const struct monitor_config *config);

/* The events of decisions that the journal now has. */
void monitor_take_events(struct monitor *monitor, const struct job_event *events, size_t count);

/* What an instance has said through the API. */
void monitor_message(struct monitor *monitor, const char *instance, const char *text);

/* Called after each batch of events, and at least every TICK_MS. */
void monitor_tick(struct monitor *monitor);

/* A new string that people should see, or NULL. */
char *monitor_take_warning(struct monitor *monitor);

/* Leaves the page in the run directory, and gives --on-event a few seconds to finish. */
void monitor_free(struct monitor *monitor);
