/* What the files of coordinator/ ask of one another. */
#pragma once

#include "base/clock.h"
#include "base/console.h"
#include "base/rate.h"
#include "coordinator/admission.h"
#include "coordinator/coordinator.h"
#include "coordinator/journal.h"
#include "diagnosis/evidence.h"
#include "policy/step.h"
#include "wire/channel.h"

/* Our conversation with an agent that this coordinator has welcomed. */
struct session {
    struct node_id id;
    bool supervises;
    bool owes_sample;
    bool owed_receipt;
    bool ended; /* it has said goodbye */
    uint64_t kept_event;
    struct rate rate;
    UT_hash_handle hh;
};

/* Work that is put off in proportion to what it last cost. */
struct chore {
    uint64_t done_ms;
    uint64_t cost_ms;
    uint64_t wanted_ms; /* since when there has been news for it; NEVER if there is none */
};

struct survey;

struct coordinator {
    const struct coordinator_config *config;
    struct event_base *base;
    struct event *timer;
    uint64_t wake_ms;
    struct channel *channel;
    uint64_t epoch; /* see Message.epoch. It starts as the wall time, so it needs no journal */
    struct console *console; /* NULL under `aimaster run` */
    struct awake_clock clock;
    struct job *job;
    struct job_output output; /* what the policy has decided, until the journal has it */
    struct monitor *monitor;

    struct admission_state admission;
    struct session *sessions;
    ARRAY(struct node_id) watchers;  /* the sessions that do not supervise */
    ARRAY(struct node_id) creditors; /* those that are owed a receipt */
    uint64_t sweep_ms;
    uint64_t swept_at; /* that count of removed nodes */
    struct rate strangers;
    struct rate queries;

    struct journal *journal;
    struct chore commit;
    bool decided;      /* nothing leaves until the next commit */
    size_t dispatched; /* of the job's actions */
    bool journal_failing;

    uint64_t sample_id;
    size_t samples_owed;
    struct survey *surveys;
    uint64_t survey_count;
    struct evidence examined; /* what the policy's last finding was drawn from */

    ARRAY(struct node_id) stoppers; /* commands that wait for the job's end */
    struct report_frame frame;
    struct chore report;
    uint64_t report_hash; /* of what report.json holds, or 0 if that is not known */
    uint64_t settled_ms;  /* when the job was last seen not to be restarting */
    size_t archived_at;   /* that count of incidents */
    bool disk_trouble_told;
    bool page_told;
    bool rejection_told;
    int signals_taken;
    const char *opening; /* to be said once someone listens, or NULL */
    char *summary;       /* NULL until the job has ended */
    bool host_released;
    uint64_t leave_ms; /* we are gone by then, or NEVER */
};

/* Gives the policy an input, at the time of this turn's tick. */
static inline struct job_reply coordinator_step(struct coordinator *self,
                                                const struct job_input *input)
{
    return job_step(self->job, job_last_time(self->job), input, &self->output);
}

/* record.c: the journal and the report. */
void record_decision(struct coordinator *self); /* what is sent from now on waits for a commit */
void record_note_changes(struct coordinator *self);
void record_journal_if_due(struct coordinator *self);
void record_report(struct coordinator *self);
void record_report_if_due(struct coordinator *self);
void record_archive(struct coordinator *self); /* once all have heard of every incident */
uint64_t record_deadline(const struct coordinator *self);
void record_drop(struct coordinator *self, enum drop why, uint64_t count);

/* session.c */
struct session *session_find(struct coordinator *self, const struct node_id *id);
void session_receive(struct coordinator *self, const struct node_id *from,
                     const Wire__Message *message);
void session_refuse(struct coordinator *self, const struct node_id *to, uint64_t token,
                    const char *reason);
void sessions_request_sample(struct coordinator *self, uint64_t id);
void sessions_send_receipts(struct coordinator *self);
void sessions_sweep(struct coordinator *self);
void sessions_free(struct coordinator *self);

/* intake.c: an agent's words become the policy's events. */
struct node *intake_hello(struct coordinator *self, const struct node_id *from,
                          const Wire__Hello *hello, char **reason);
void intake_heartbeat(struct coordinator *self, struct node *node,
                      const Wire__Heartbeat *heartbeat);
void intake_event(struct coordinator *self, struct node *node, const Wire__Event *event,
                  uint64_t age_ms);

/* dispatch.c: the policy's actions become messages. */
void dispatch_actions(struct coordinator *self);
void dispatch_finish(struct coordinator *self, const struct node_id *to, int exit_code,
                     const char *summary);
void dispatch_end(struct coordinator *self,
                  const struct node *node); /* if it is time; NULL is nobody */
void dispatch_order(struct coordinator *self, const struct node_id *to, Wire__Order *order);

/* query.c */
void query_answer(struct coordinator *self, const struct node_id *from, const Wire__Query *query);
void query_reply(struct coordinator *self, const struct node_id *to, bool ok, const char *text);

/* survey.c: for the policy, or with `client` for `aimaster stacks`. */
void survey_begin(struct coordinator *self, const struct action *action,
                  const struct node_id *client);
void survey_collected(struct coordinator *self, const Wire__Collected *collected);
void surveys_tick(struct coordinator *self);
void surveys_free(struct coordinator *self);

/* announce.c */
void announce(struct coordinator *self, const char *text);
void announce_message(struct coordinator *self, const char *instance, const char *text);
void announce_opening(struct coordinator *self);
void announce_incident(struct coordinator *self, size_t index);
void announce_excerpt(struct coordinator *self, const Wire__Excerpt *excerpt);
char *announce_summary(struct coordinator *self);
