/* Turns what happens to a job into events: for events.jsonl, --on-event and the account. */
#pragma once

#include "base/rate.h"
#include "coordinator/monitor/account.h"
#include "coordinator/monitor/history.h"
#include "coordinator/monitor/hook.h"
#include "coordinator/monitor/monitor.h"

struct events {
    const struct monitor_config *config;
    struct history *history;
    struct hook *hook; /* NULL without --on-event */
    struct lines file;
    bool file_is_full; /* and it says so */
    bool unfiled;      /* the event being emitted stays out of the file */
    struct account account;
    struct rate notices;
    struct rate messages;
    uint64_t dropped;
};

/* Also writes the events that the journal has and the file lacks, as when the previous coordinator
 * was killed between the two. */
void events_open(struct events *events, struct writer *writer);
void events_close(struct events *events);

/* Tells of a start or a recovery that the last glance has shown. */
void events_follow_job(struct events *events);
void events_follow_instances(struct events *events);

void events_take(struct events *events, const struct job_event *batch, size_t count);
void events_take_message(struct events *events, const char *instance, const char *text);
