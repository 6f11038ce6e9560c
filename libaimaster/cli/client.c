/* The commands that ask something of a job's coordinator. */
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/self.h"
#include "base/text.h"
#include "cli/status.h"
#include "rundir/liveness.h"
#include "rundir/report_format.h"
#include "wire/channel.h"

#define CLIENT_PING_MS 500
#define SILENT_PINGS 10

struct call {
    struct event_base *base;
    struct channel *channel;
    Wire__Query query;
    struct keys keys;
    bool asked;
    int silent_pings;
    bool answered;
    bool ok;
    char *text; /* the answer, or why there can be none; NULL until then */
};

static void on_message(void *data, const struct node_id *from, const Wire__Message *message)
{
    (void)from;
    struct call *call = data;
    call->silent_pings = 0;
    if (call->text) {
        return;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_REPLY) {
        call->answered = true;
        call->ok = message->reply->ok;
        call->text = alloc_copy(message->reply->text);
    } else if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
        call->text = alloc_copy(message->refusal->reason);
    }
    if (call->text) {
        event_base_loopbreak(call->base);
    }
}

/* Sends the query again after a reconnection, unless it is a restart: the coordinator may have done
 * that before it died. */
static void on_channel_event(void *data, enum channel_event news)
{
    struct call *call = data;
    if (news == CHANNEL_CONNECTED &&
        (!call->asked || call->query.kind != WIRE__QUERY__KIND__RESTART)) {
        call->asked = true;
        channel_send(call->channel, NULL, WIRE_MESSAGE(QUERY, query, &call->query));
    } else if ((news == CHANNEL_CONNECTED || news == CHANNEL_REJECTED) && !call->text) {
        call->text = news == CHANNEL_REJECTED
                         ? channel_rejection(&call->keys)
                         : alloc_copy("it died before it answered; `aimaster status` "
                                      "shows whether it had acted");
        event_base_loopbreak(call->base);
    }
}

/* An answer may take a whole grace period, so we give up only if pings go unanswered. */
static void on_ping_due(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    struct call *call = data;
    channel_send_empty(call->channel, NULL, WIRE__MESSAGE__BODY_PING);
    if (++call->silent_pings >= SILENT_PINGS) {
        event_base_loopbreak(call->base);
    }
}

/* Sets *text to the answer, or to why there is none. */
static bool ask(const struct options *options, const char *where, Wire__Query__Kind kind,
                const char *instance, char **text)
{
    struct address address;
    struct call call = {.query = WIRE__QUERY__INIT};
    const char *run_dir = options->run_dir ? options->run_dir : getenv("AIMASTER_RUN_DIR");
    if (keys_find(&call.keys, run_dir, false, &call.text) && address_parse(where, &address)) {
        call.query.kind = kind;
        call.query.instance = (char *)instance;
        call.query.signal = SIGTERM;
        struct node_id id = channel_new_id();
        call.base = event_base_new();
        call.channel = channel_connect(&(struct channel_owner){call.base, &call.keys, &call,
                                                               on_message, on_channel_event, NULL},
                                       &address, &id);
        struct event *ping = event_new(call.base, -1, EV_PERSIST, on_ping_due, &call);
        struct timeval period = clock_timeval(CLIENT_PING_MS);
        event_add(ping, &period);
        event_base_dispatch(call.base);
        event_free(ping);
        channel_free(call.channel, 0);
        event_base_free(call.base);
    }
    *text = call.answered ? alloc_copy(call.text)
            : call.text   ? alloc_printf("cannot ask the coordinator at %s: %s", where, call.text)
                          : alloc_printf("no coordinator answers at %s", where);
    free(call.text);
    return call.ok;
}

/* With no --run-dir or --coordinator, a command that runs inside a job addresses that job. */
static char *name_job(struct options *options)
{
    const char *run_dir = getenv("AIMASTER_RUN_DIR");
    const char *address = getenv("AIMASTER_ADDR");
    if (options->run_dir || options->coordinator) {
        return NULL;
    }
    if (run_dir && *run_dir) {
        options->run_dir = alloc_copy(run_dir);
    } else if (address && *address) {
        if (!address_parse(address, &(struct address){0})) {
            return alloc_printf("AIMASTER_ADDR takes HOST:PORT, not '%s'", address);
        }
        options->coordinator = alloc_copy(address);
    } else {
        return alloc_copy("name the job with --run-dir DIR or --coordinator HOST:PORT");
    }
    return NULL;
}

/* The address in a report is used only while its coordinator lives. Later, another job may have the
 * port. */
static const char *live_address(const struct options *options, const json_t *saved)
{
    if (options->coordinator) {
        return options->coordinator;
    }
    return !report_is_final(saved) && run_dir_coordinator_lives(options->run_dir, saved)
               ? json_string_value(json_object_get(saved, "address"))
               : NULL;
}

static bool read_saved(struct options *options, json_t **saved, char **error)
{
    *saved = NULL;
    *error = name_job(options);
    if (!*error && !options->coordinator) {
        *saved = run_dir_read_report(options->run_dir, error);
    }
    return !*error;
}

/* Whether the coordinator listens on another node's loopback. Here, that address would reach
 * something else. */
static bool is_elsewhere(const json_t *saved, const char *address)
{
    const char *node = json_string_value(json_object_get(saved, "node"));
    struct address parsed;
    return node && strcmp(node, self_node()) != 0 && address_parse(address, &parsed) &&
           address_host_is_loopback(parsed.host);
}

json_t *client_read_unanswered(const char *run_dir, bool *live, char **error)
{
    json_t *report = run_dir_read_report(run_dir, error);
    bool open = report && !report_is_final(report);
    *live = open && run_dir_coordinator_lives(run_dir, report);
    if (open && !*live) {
        json_decref(report);
        return run_dir_read_last_report(run_dir, error);
    }
    return report;
}

json_t *client_fetch_report(struct options *options, bool *live, char **error)
{
    json_t *saved;
    if (!read_saved(options, &saved, error)) {
        return NULL;
    }
    const char *address = live_address(options, saved);
    *live = address != NULL;
    if (!address && !report_is_final(saved)) {
        json_decref(saved);
        return run_dir_read_last_report(options->run_dir, error);
    }
    if (!address || is_elsewhere(saved, address)) {
        return saved;
    }
    char *text;
    json_t *fresh = ask(options, address, WIRE__QUERY__KIND__STATUS, "", &text)
                        ? json_loads(text, 0, NULL)
                        : NULL;
    json_decref(saved);
    if (!fresh && options->coordinator) {
        *error = text;
        return NULL;
    }
    json_t *report = fresh ? fresh : client_read_unanswered(options->run_dir, live, error);
    if (!fresh && *live) {
        complain(0, alloc_printf("warning: %s; this is its last report", text));
    }
    free(text);
    return report;
}

static int request(struct options *options, Wire__Query__Kind kind)
{
    json_t *saved;
    char *text;
    if (!read_saved(options, &saved, &text)) {
        return complain(EXIT_USAGE, text);
    }
    const char *address = live_address(options, saved);
    bool ok = false;
    if (address && is_elsewhere(saved, address)) {
        text = alloc_printf("this job's coordinator listens only on %s; run this command there",
                            json_string_value(json_object_get(saved, "node")));
    } else if (address) {
        ok = ask(options, address, kind, options->operands.count ? options->operands.items[0] : "",
                 &text);
    } else {
        ok = kind == WIRE__QUERY__KIND__STOP && report_is_final(saved);
        text =
            alloc_printf("the job in %s %s", options->run_dir,
                         report_is_final(saved) ? "has already ended" : "has no live coordinator");
    }
    json_decref(saved);
    char *clean = text_clean(text, strlen(text));
    free(text);
    if (!ok || kind != WIRE__QUERY__KIND__STACKS) {
        return complain(!ok, clean);
    }
    fputs(clean, stdout);
    free(clean);
    return 0;
}

int stacks_command(struct options *options)
{
    return request(options, WIRE__QUERY__KIND__STACKS);
}

int restart_command(struct options *options)
{
    return request(options, WIRE__QUERY__KIND__RESTART);
}

int stop_command(struct options *options)
{
    return request(options, WIRE__QUERY__KIND__STOP);
}
