/* The conversation with each agent: who it is, how fast it may speak, and what it is owed. */
#include <sys/param.h>

#include "coordinator/internal.h"
#include "wire/message.h"

static const struct rate_limit from_an_agent = {.per_second = 500, .burst = 5000};

/* All the nodes of a large job are strangers at once, when it starts or resumes. */
static const struct rate_limit from_strangers = {.per_second = 10000, .burst = 2 * NODES_MAX};

#define AGENTS_MAX (2 * NODES_MAX)

struct session *session_find(struct coordinator *self, const struct node_id *id)
{
    struct session *session;
    HASH_FIND(hh, self->sessions, id, sizeof *id, session);
    return session;
}

void session_refuse(struct coordinator *self, const struct node_id *to, uint64_t token,
                    const char *reason)
{
    Wire__Refusal refusal = WIRE__REFUSAL__INIT;
    refusal.attempt_id = token;
    refusal.reason = (char *)reason;
    channel_send(self->channel, to, WIRE_MESSAGE(REFUSAL, refusal, &refusal));
}

static Wire__Ack receipt_for(const struct session *session, const struct node *node, bool resend)
{
    Wire__Ack ack = WIRE__ACK__INIT;
    ack.received = node->last_event;
    ack.kept = session->kept_event;
    ack.resend = resend;
    return ack;
}

static void send_receipt(struct coordinator *self, const struct session *session,
                         const struct node *node, bool resend)
{
    Wire__Ack ack = receipt_for(session, node, resend);
    channel_send(self->channel, &node->id, WIRE_MESSAGE(ACK, ack, &ack));
}

static void owe_receipt(struct coordinator *self, struct session *session)
{
    if (!session->owed_receipt) {
        session->owed_receipt = true;
        ARRAY_PUSH(self->creditors, session->id);
    }
    self->output.changed = true;
}

/* Due right after a commit. While the journal fails, agents are left to keep their events. */
void sessions_send_receipts(struct coordinator *self)
{
    ARRAY_EACH (id, self->creditors) {
        struct session *session = session_find(self, id);
        const struct node *node = job_find_node(self->job, id);
        if (session && node) {
            session->kept_event = self->journal_failing ? session->kept_event : node->last_event;
            session->owed_receipt = self->journal_failing;
            send_receipt(self, session, node, false);
        }
    }
    self->creditors.count = self->journal_failing ? self->creditors.count : 0;
}

static void welcome(struct coordinator *self, const struct session *session,
                    const struct node *node, bool stranger)
{
    const struct rules *rules = self->config->rules;
    uint64_t interval_ms =
        rules->hang_interval_ms == INTERVAL_AUTO ? rules->hang_floor_ms : rules->hang_interval_ms;
    const uint64_t others_ms[] = {rules->startup_timeout_ms, rules->exit_hang_interval_ms};
    for (size_t i = 0; i < COUNT_OF(others_ms); i++) {
        interval_ms = others_ms[i] && others_ms[i] < interval_ms ? others_ms[i] : interval_ms;
    }
    Wire__Welcome message = WIRE__WELCOME__INIT;
    message.hang_signals = rules->hang_signals;
    message.shortest_interval_ms = interval_ms;
    message.retryable = rules->retryable.items;
    message.n_retryable = rules->retryable.count;
    message.fatal = rules->fatal.items;
    message.n_fatal = rules->fatal.count;
    message.grace_ms = rules->grace_ms;
    message.restart_timeout_ms = rules->restart_timeout_ms;
    message.node_timeout_ms = rules->node_timeout_ms;
    message.max_job_restarts = rules->job_restart ? (uint32_t)rules->max_job_restarts : 0;
    Wire__Ack ack = receipt_for(session, node, true);
    message.ack = &ack;
    message.was_unknown = stranger;
    message.settings = self->admission.settings;
    channel_send(self->channel, &node->id, WIRE_MESSAGE(WELCOME, welcome, &message));
}

static struct session *open_session(struct coordinator *self, const struct node *node)
{
    struct session *session = session_find(self, &node->id);
    if (!session) {
        session = alloc(sizeof *session);
        *session = (struct session){
            .id = node->id, .supervises = node->supervises, .kept_event = node->last_event};
        HASH_ADD(hh, self->sessions, id, sizeof session->id, session);
        if (!node->supervises) {
            ARRAY_PUSH(self->watchers, node->id);
        }
    }
    return session;
}

static void on_hello(struct coordinator *self, const struct node_id *from, const Wire__Hello *hello)
{
    struct node *node = job_find_node(self->job, from);
    bool stranger = !node;
    char *reason = NULL;
    enum admission_verdict verdict = admission_check(self, from, hello, &reason);
    if (verdict == ADMISSION_WAIT) {
        return;
    }
    if (verdict == ADMISSION_REFUSE) {
        node = NULL;
    } else if (stranger && HASH_COUNT(self->job->cluster.nodes) >= AGENTS_MAX) {
        reason = alloc_printf("it has %d agents, which is the limit", AGENTS_MAX);
    } else {
        node = intake_hello(self, from, hello, &reason);
    }
    if (!node) {
        session_refuse(self, from, 0, reason);
        free(reason);
        return;
    }
    admission_note_joined(self, from, hello);
    struct session *session = open_session(self, node);
    if (stranger) {
        session->kept_event = node->last_event;
        record_decision(self); /* or a successor would pass over the events that follow */
    }
    coordinator_step(self, JOB_INPUT(NODE_HEARD, .node = node));
    welcome(self, session, node, stranger);
    if (node->runs_coordinator) {
        announce_opening(self);
    }
}

/* Whether the node has processes of the job, and so something to say of them. */
static bool session_is_involved(struct coordinator *self, const struct session *session)
{
    const struct node *node = job_find_node(self->job, &session->id);
    return node && (node->present > 0 || (!node->supervises && node->state == NODE_ALIVE));
}

static void settle_sample(struct coordinator *self, struct session *session)
{
    if (session->owes_sample) {
        session->owes_sample = false;
        if (--self->samples_owed == 0) {
            coordinator_step(self, JOB_INPUT(ALL_SAMPLED, .id = self->sample_id));
        }
    }
}

static void ask_for_sample(struct coordinator *self, const struct session *session)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = self->sample_id;
    channel_send(self->channel, &session->id, WIRE_MESSAGE(SAMPLE, sample, &request));
}

/* A node in the journal that has yet to come back owes one too: it may be the one that trains. */
void sessions_request_sample(struct coordinator *self, uint64_t id)
{
    for (const struct node *node = self->job->cluster.nodes; node; node = node->hh.next) {
        open_session(self, node);
    }
    self->sample_id = id;
    self->samples_owed = 0;
    for (struct session *session = self->sessions; session; session = session->hh.next) {
        session->owes_sample = session_is_involved(self, session);
        if (session->owes_sample) {
            self->samples_owed++;
            ask_for_sample(self, session);
        }
    }
}

static void on_heartbeat(struct coordinator *self, struct session *session, struct node *node,
                         const Wire__Heartbeat *heartbeat)
{
    intake_heartbeat(self, node, heartbeat);
    if (heartbeat->last_event != node->last_event) {
        send_receipt(self, session, node, true);
    } else if (heartbeat->answers == self->sample_id) {
        settle_sample(self, session);
    } else if (session->owes_sample) {
        ask_for_sample(self, session);
    }
}

static void on_events(struct coordinator *self, struct session *session, struct node *node,
                      const Wire__Events *events)
{
    for (size_t i = 0; i < events->n_events; i++) {
        const struct job_input *number =
            JOB_INPUT(EVENT_NUMBER, .node = node, .id = events->first + i);
        if (coordinator_step(self, number).answer != ANSWER_OK) {
            continue;
        }
        if (event_is_valid(events->events[i])) {
            uint64_t time_ms = MIN(events->events[i]->time_ms, events->now_ms);
            intake_event(self, node, events->events[i],
                         MIN(events->now_ms - time_ms, DURATION_MAX_MS));
        } else {
            record_drop(self, DROP_MALFORMED, 1);
        }
    }
    owe_receipt(self, session);
}

static void on_message(struct coordinator *self, struct session *session, struct node *node,
                       const Wire__Message *message)
{
    coordinator_step(self, JOB_INPUT(NODE_HEARD, .node = node));
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PING:
        channel_send_empty(self->channel, &node->id, WIRE__MESSAGE__BODY_PING);
        break;
    case WIRE__MESSAGE__BODY_HEARTBEAT:
        on_heartbeat(self, session, node, message->heartbeat);
        break;
    case WIRE__MESSAGE__BODY_EVENTS:
        on_events(self, session, node, message->events);
        break;
    case WIRE__MESSAGE__BODY_COLLECTED:
        survey_collected(self, message->collected);
        break;
    case WIRE__MESSAGE__BODY_EXCERPT:
        announce_excerpt(self, message->excerpt);
        break;
    case WIRE__MESSAGE__BODY_BYE:
        session->ended = true;
        if (!self->summary) {
            coordinator_step(self, JOB_INPUT(NODE_LEFT, .node = node));
        }
        break;
    default:
        record_drop(self, DROP_MALFORMED, 1);
        break;
    }
}

/* An agent that has seen a later epoch would ignore us. We hold the job's address now, so that
 * coordinator is gone, and only its wall clock was ahead of ours. */
static void overtake_epoch(struct coordinator *self, const Wire__Message *message)
{
    if (message->version == WIRE_VERSION && message->epoch > self->epoch &&
        message->epoch < EPOCH_MAX) {
        self->epoch = message->epoch + 1;
    }
}

void session_receive(struct coordinator *self, const struct node_id *from,
                     const Wire__Message *message)
{
    overtake_epoch(self, message);
    bool stale = message->epoch != 0 && message->epoch != self->epoch;
    struct session *session = session_find(self, from);
    struct node *node = job_find_node(self->job, from);
    if (!rate_allows(session ? &session->rate : &self->strangers,
                     session ? from_an_agent : from_strangers, self->job->now_ms)) {
        record_drop(self, DROP_TOO_FREQUENT, 1);
    } else if (message->version != WIRE_VERSION) {
        record_drop(self, DROP_MALFORMED, 1);
        session_refuse(self, from, 0, "it is of another release: " AIMASTER_VERSION_TEXT);
    } else if (message->body_case == WIRE__MESSAGE__BODY_HELLO) {
        on_hello(self, from, message->hello);
        dispatch_end(self, job_find_node(self->job, from));
    } else if (node && !stale) {
        on_message(self, session ? session : open_session(self, node), node, message);
    } else {
        channel_send_empty(self->channel, from, WIRE__MESSAGE__BODY_UNKNOWN);
    }
}

/* Closes the sessions of nodes that the policy has given up. */
void sessions_sweep(struct coordinator *self)
{
    if (self->samples_owed == 0 && self->swept_at == self->job->cluster.nodes_removed) {
        return;
    }
    self->swept_at = self->job->cluster.nodes_removed;
    self->watchers.count = 0;
    struct session *session;
    struct session *next;
    HASH_ITER (hh, self->sessions, session, next) {
        if (session->owes_sample && !session_is_involved(self, session)) {
            settle_sample(self, session);
        }
        if (!job_find_node(self->job, &session->id)) {
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads uthash */
            HASH_DEL(self->sessions, session);
            free(session);
        } else if (!session->supervises) {
            ARRAY_PUSH(self->watchers, session->id);
        }
    }
}

void sessions_free(struct coordinator *self)
{
    struct session *session = self->sessions;
    HASH_CLEAR(hh, self->sessions);
    while (session) {
        struct session *next = session->hh.next;
        free(session);
        session = next;
    }
    free(self->watchers.items);
    free(self->creditors.items);
}
