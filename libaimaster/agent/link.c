/* The agent's side of the conversation with the coordinator. */
#include "agent/internal.h"
#include "base/text.h"
#include "wire/message.h"

#define PING_WHILE_STOPPING_MS 500
#define DROPS_MS SECONDS(1)
#define EXCERPT_SIZE (16 * 1024)

void link_flush(struct agent *agent)
{
    if (agent->linked) {
        outbox_flush(&agent->outbox, agent->channel, agent_now(agent));
    }
}

static void on_flush(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    link_flush(data);
}

void link_post(struct agent *agent, Wire__Event *event)
{
    if (agent->welcomed) {
        event->time_ms = event->time_ms ? event->time_ms : agent_now(agent);
        agent->dropped_messages += !outbox_put(&agent->outbox, event);
        if (event->kind == WIRE__EVENT__KIND__CHECKED) {
            agent->checked_event = outbox_last(&agent->outbox);
        }
        event_active(agent->flush, EV_TIMEOUT, 0);
    }
}

void link_send_event(struct attempt *attempt, Wire__Event *event, const struct diagnosis *diagnosis)
{
    Wire__Diagnosis wire;
    if (diagnosis) {
        wire = diagnosis_to_wire(diagnosis);
        event->diagnosis = &wire;
    }
    event->instance = attempt->instance;
    event->attempt_id = attempt->token;
    event->stop = attempt->ordered;
    link_post(attempt->agent, event);
    event->diagnosis = NULL;
}

static void say(struct agent *agent, const char *text)
{
    if (agent->console) {
        char *clean = text_clean(text, strlen(text));
        console_say(agent->console, "%s", clean);
        free(clean);
    }
}

void link_warn(struct agent *agent, char *text)
{
    char *warning = alloc_printf("warning: %s", text);
    if (agent->welcomed && !agent->finished) {
        link_post(agent, WIRE_EVENT(WARNING, .text = warning));
    }
    if (!agent->linked || agent->finished) {
        say(agent, warning);
    }
    free(warning);
    free(text);
}

static void send_heartbeat(struct agent *agent, Wire__Sample **samples, size_t count,
                           uint64_t answers)
{
    link_flush(agent);
    struct gpu_reading readings[NODE_GPUS_MAX];
    Wire__Gpu gpus[NODE_GPUS_MAX];
    Wire__Gpu *listed[NODE_GPUS_MAX];
    Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
    heartbeat.n_gpus = gpus_readings(agent->gpus, readings);
    for (size_t i = 0; i < heartbeat.n_gpus; i++) {
        const struct gpu_reading *gpu = &readings[i];
        gpus[i] = (Wire__Gpu){PROTOBUF_C_MESSAGE_INIT(&wire__gpu__descriptor),
                              gpu->index,
                              gpu->utilization_percent,
                              gpu->temperature_c,
                              gpu->memory_used_bytes,
                              gpu->memory_total_bytes};
        listed[i] = &gpus[i];
    }
    heartbeat.gpus = listed;
    heartbeat.answers = answers;
    heartbeat.last_event = outbox_last(&agent->outbox);
    heartbeat.samples = samples;
    heartbeat.n_samples = count;
    channel_send(agent->channel, NULL, WIRE_MESSAGE(HEARTBEAT, heartbeat, &heartbeat));
    agent->heartbeat_ms = agent_now(agent);
}

void link_send_heartbeat(struct agent *agent, const struct attempt *only, uint64_t answers)
{
    if (only ? !agent->welcomed : !agent->linked) {
        return;
    }
    ARRAY(Wire__Sample *) samples = {0};
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (only ? attempt == only : !attempt->gone) {
            ARRAY_PUSH(samples, progress_sample(attempt));
        }
    }
    if (!only) {
        send_heartbeat(agent, samples.items, samples.count, answers);
    }
    ARRAY_EACH (sample, samples) {
        if (only) {
            link_post(agent, WIRE_EVENT(SAMPLED, .sample = *sample));
        }
        progress_sample_free(*sample);
    }
    free(samples.items);
}

static void send_excerpt(struct agent *agent, const Wire__Request *request)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->output && strcmp(attempt->instance, request->instance) == 0) {
            uint64_t end = output_position(attempt->output);
            size_t size;
            const char *tail =
                output_tail(attempt->output, end > EXCERPT_SIZE ? end - EXCERPT_SIZE : 0, &size);
            const char *cut = end > size ? memchr(tail, '\n', size - 1) : NULL;
            size_t skipped = cut ? (size_t)(cut + 1 - tail) : 0;
            Wire__Excerpt excerpt = WIRE__EXCERPT__INIT;
            excerpt.answers = request->id;
            excerpt.text = text_clean(tail + skipped, size - skipped);
            channel_send(agent->channel, NULL, WIRE_MESSAGE(EXCERPT, excerpt, &excerpt));
            free(excerpt.text);
        }
    }
}

static void on_finish(struct agent *agent, const Wire__Finish *finish)
{
    agent->finished = true;
    agent->dismissed = finish->dismissed;
    if (agent->config->command) {
        agent_check_disk(agent);
        if (!agent->config->membership.quiet || finish->dismissed) {
            say(agent, finish->summary);
        }
        agent_exit(agent, finish->exit_code);
    }
}

static void obey(struct agent *agent, const Wire__Message *message)
{
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_UNKNOWN: /* a new coordinator, or one that has given us up */
        agent->linked = false;
        greeting_send(agent);
        break;
    case WIRE__MESSAGE__BODY_ACK:
        outbox_take_ack(&agent->outbox, message->ack);
        link_flush(agent);
        break;
    case WIRE__MESSAGE__BODY_ORDERS:
        orders_obey(agent, message->orders);
        break;
    case WIRE__MESSAGE__BODY_SAMPLE:
        members_poll(agent);
        usage_scan(agent, true);
        link_send_heartbeat(agent, NULL, message->sample->id);
        break;
    case WIRE__MESSAGE__BODY_COLLECT:
        examine(agent, message->collect);
        break;
    case WIRE__MESSAGE__BODY_CHECK:
        if (agent->config->command && agent->checked_event <= message->check->id) {
            gpus_check(agent->gpus);
        }
        break;
    case WIRE__MESSAGE__BODY_SEND_EXCERPT:
        send_excerpt(agent, message->send_excerpt);
        break;
    case WIRE__MESSAGE__BODY_NOTICE:
        if (!agent->config->membership.quiet) {
            say(agent, message->notice);
        }
        break;
    default:
        break;
    }
}

static void on_message(void *data, const struct node_id *from, const Wire__Message *message)
{
    (void)from;
    struct agent *agent = data;
    if (agent->orphaned || (agent->finished && agent->config->command)) {
        return;
    }
    if (message->version == WIRE_VERSION) {
        if (message->epoch < agent->epoch) {
            return; /* from a coordinator that has been replaced */
        }
        agent->epoch = message->epoch;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
        greeting_refused(agent, message->refusal->attempt_id, message->refusal->reason);
        return;
    }
    if (message->version != WIRE_VERSION) {
        return;
    }
    agent->heard_ms = agent_now(agent);
    if (message->body_case == WIRE__MESSAGE__BODY_WELCOME) {
        greeting_welcomed(agent, message->welcome);
    } else if (message->body_case == WIRE__MESSAGE__BODY_FINISH && agent->welcomed) {
        on_finish(agent, message->finish);
    } else if (agent->linked) {
        obey(agent, message);
    }
}

static void on_news(void *data, enum channel_event news)
{
    struct agent *agent = data;
    if (agent->orphaned) {
        return;
    }
    if (news == CHANNEL_CONNECTED || news == CHANNEL_BROKEN) {
        agent->connected = news == CHANNEL_CONNECTED;
        agent->linked = false;
    }
    if (news == CHANNEL_CONNECTED) {
        greeting_send(agent);
    } else if (news == CHANNEL_REJECTED) {
        char *why = channel_rejection(agent->config->keys);
        greeting_refused(agent, 0, why);
        free(why);
    }
}

void link_open(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    agent->heard_ms = agent_now(agent);
    agent->flush = evtimer_new(agent->base, on_flush, agent);
    if (config->keys) {
        agent->channel =
            channel_connect(&(struct channel_owner){agent->base, config->keys, agent, on_message,
                                                    on_news, &agent->epoch},
                            &config->dial, &config->id);
    } else {
        agent->refusal = alloc_copy(config->keyless);
    }
}

static void tell_drops(struct agent *agent, uint64_t now_ms)
{
    if ((agent->dropped_pages || agent->dropped_messages) &&
        now_ms - agent->drops_told_ms >= DROPS_MS) {
        Wire__Event *event =
            WIRE_EVENT(DROPPED, .pages = agent->dropped_pages, .messages = agent->dropped_messages);
        agent->dropped_pages = agent->dropped_messages = 0;
        agent->drops_told_ms = now_ms;
        link_post(agent, event);
    }
}

void link_tick(struct agent *agent)
{
    uint64_t now_ms = agent_now(agent);
    if (agent->orphaned || !agent->connected) {
        return;
    }
    bool heard = now_ms - agent->heard_ms < UNHEARD_MS; /* or what we send would only pile up */
    if (!agent->linked) {
        if (now_ms - agent->greeting_ms >= (heard ? HELLO_MS : PING_MS)) {
            greeting_send(agent);
        }
        return;
    }
    if (now_ms - agent->greeting_ms >= (agent->stop_signal ? PING_WHILE_STOPPING_MS : PING_MS)) {
        agent->greeting_ms = now_ms;
        channel_send_empty(agent->channel, NULL, WIRE__MESSAGE__BODY_PING);
    }
    tell_drops(agent, now_ms);
    bool due = now_ms - agent->heartbeat_ms + TICK_MS / 2 >= HEARTBEAT_MS ||
               now_ms - agent->heartbeat_ms >= agent->node_timeout_ms / 8;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        due |= attempt->progress.notable && !attempt->gone;
    }
    if (due && heard) {
        link_send_heartbeat(agent, NULL, 0);
    }
}

void link_close(struct agent *agent)
{
    link_flush(agent);
    if (agent->linked && !agent->abandons) {
        channel_send_empty(agent->channel, NULL, WIRE__MESSAGE__BODY_BYE);
    }
    if (agent->channel) {
        channel_free(agent->channel, !agent->linked ? 0 : agent->finished ? 100 : 1000);
    }
    event_free(agent->flush);
    outbox_free(&agent->outbox);
    greeting_free(agent);
}
