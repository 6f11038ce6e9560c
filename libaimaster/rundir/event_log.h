/* Writes events.jsonl, and adds each event to the goodput counters. */
#pragma once

#include "base/rate.h"
#include "rundir/goodput.h"
#include "rundir/history.h"
#include "rundir/report.h"
#include "rundir/run_dir.h"

/* Everything that it points to must outlive the log. */
struct event_log_config {
    const struct job *job;
    const struct report_frame *frame;
    const struct run_dir *run_dir;
    const char *http;                               /* the address of the status page, or NULL */
    void (*on_event)(void *data, const char *line); /* gets each event too; may be NULL */
    void *data;
};

struct event_log {
    const struct event_log_config *config;
    struct history *history;
    struct lines file;
    bool file_is_full; /* a warning in the file says so */
    bool unfiled;      /* the event being emitted stays out of the file */
    struct goodput goodput;
    struct rate notices;
    struct rate messages;
    uint64_t dropped;
};

/* Also writes the events that the journal has and the file lacks, as when the previous coordinator
 * was killed between the two. */
void event_log_open(struct event_log *events, struct writer *writer);
void event_log_close(struct event_log *events);

/* Writes the events for a start or a recovery, if the last history_glance has shown one. */
void event_log_follow_job(struct event_log *events);
void event_log_follow_instances(struct event_log *events);

void event_log_take(struct event_log *events, const struct job_event *batch, size_t count);
void event_log_take_message(struct event_log *events, const char *instance, const char *text);
