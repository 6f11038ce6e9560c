#include "monitor/server.h"

#include <event2/buffer.h>
#include <event2/listener.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "monitor/http_clients.h"
#include "monitor/render.h"

#define TEXT "text/plain; charset=utf-8"
#define WAITERS_MAX (2 * CLIENTS_MAX)
#define STUCK_MS SECONDS(10)

/* An open page is updated once a second, and less often in a large job. */
#define NEWS_MS SECONDS(1)
#define ROWS_A_SECOND 20000
#define SERVER_SHUTDOWN_GRACE_MS SECONDS(2)

static void report_render(const struct snapshot *snapshot, FILE *out)
{
    fputs(snapshot->report, out);
}

static const struct view {
    const char *path;
    const char *type;
    void (*render)(const struct snapshot *, FILE *);
    enum want want;
    bool paced;
} views[] = {
    {"/", "text/html; charset=utf-8", page_render, WANT_ROWS, false},
    {"/page.json", "application/json", page_render_data, WANT_ROWS, true},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics_render, WANT_ROWS, false},
    {"/api/v1/job", "application/json", report_render, WANT_REPORT, false},
};

/* A request that waits for a snapshot. One that was begun at `due_ms` or later answers it. */
struct waiter {
    struct evhttp_request *request;
    const struct view *view;
    uint64_t due_ms;
};

struct server {
    _Atomic unsigned wants;
    _Atomic bool ready;
    _Atomic uint64_t turned_ms;
    _Atomic(struct snapshot *) delivered;
    int bell;
    pthread_t thread;

    const struct monitor_config *config;
    struct event_base *base;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct event *alarm;
    struct clients clients;
    ARRAY(struct waiter) waiters;
    uint64_t news_ms;  /* how often open pages are updated */
    uint64_t watch_ms; /* until when a page that was answered is expected back */
    struct snapshot *last;
    uint64_t shutdown_ms;
};

/* A request frees itself here even if its client has left. */
static void reply(struct evhttp_request *request, int status, const char *type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD) {
        evbuffer_drain(evhttp_request_get_output_buffer(request), SIZE_MAX);
    }
    evhttp_send_reply(request, status, NULL, NULL);
}

static void reply_text(struct evhttp_request *request, int status, const char *text)
{
    evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
    reply(request, status, TEXT);
}

/* One rendering, shared by all who asked for it. */
struct body {
    char *text;
    size_t size;
    size_t users;
};

static void release(const void *text, size_t size, void *data)
{
    (void)text, (void)size;
    struct body *body = data;
    if (body && --body->users == 0) {
        free(body->text);
        free(body);
    }
}

static void answer(struct server *server, const struct waiter *waiter,
                   const struct snapshot *snapshot, struct body **body)
{
    if (waiter->view->want == WANT_REPORT && !snapshot->report) {
        reply_text(waiter->request, HTTP_INTERNAL, REPORT_UNREADABLE "\n");
        return;
    }
    if (!*body) {
        *body = alloc(sizeof **body);
        (*body)->users = 1;
        FILE *out = open_memstream(&(*body)->text, &(*body)->size);
        waiter->view->render(snapshot, out);
        fclose(out);
    }
    (*body)->users++;
    evbuffer_add_reference(evhttp_request_get_output_buffer(waiter->request), (*body)->text,
                           (*body)->size, release, *body);
    reply(waiter->request, HTTP_OK, waiter->view->type);
    if (waiter->view->want == WANT_ROWS && !snapshot->last) {
        size_t rows = snapshot->instances.count + snapshot->ranks.count;
        server->news_ms = NEWS_MS * MIN(1 + rows / (ROWS_A_SECOND + 1), 10);
    }
    if (waiter->view->paced || waiter->view->render == page_render) {
        server->watch_ms = snapshot->last ? 0 : clock_monotonic_ms() + SERVER_SHUTDOWN_GRACE_MS;
    }
}

/* Answers the requests that the snapshot can serve, and asks for a new one if others remain. */
static void attend(struct server *server, const struct snapshot *snapshot)
{
    struct body *bodies[COUNT_OF(views)] = {0};
    uint64_t now_ms = clock_monotonic_ms();
    unsigned wants = 0;
    size_t kept = 0;
    ARRAY_EACH (waiter, server->waiters) {
        if (!evhttp_request_get_connection(waiter->request)) {
            reply(waiter->request, HTTP_SERVUNAVAIL, TEXT);
        } else if (snapshot && snapshot->wants & waiter->view->want &&
                   (snapshot->last || snapshot->begun_ms >= waiter->due_ms)) {
            answer(server, waiter, snapshot, &bodies[waiter->view - views]);
        } else if (now_ms >= MAX(waiter->due_ms, server->turned_ms) + STUCK_MS) {
            reply_text(waiter->request, HTTP_SERVUNAVAIL, "the coordinator is not responding\n");
        } else {
            wants |= now_ms >= waiter->due_ms ? waiter->view->want : 0;
            server->waiters.items[kept++] = *waiter;
        }
    }
    server->waiters.count = kept;
    server->wants = wants;
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        release(NULL, 0, bodies[i]);
    }
}

static void on_wake(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    struct server *server = data;
    eventfd_read(server->bell, &(eventfd_t){0});
    if (server->delivered) {
        server->wants = 0; /* or another would be copied for the same waiters meanwhile */
    }
    struct snapshot *snapshot = atomic_exchange(&server->delivered, NULL);
    if (snapshot && snapshot->last) {
        server->last = snapshot;
        server->shutdown_ms = clock_monotonic_ms() + SERVER_SHUTDOWN_GRACE_MS;
        snapshot = NULL;
    }
    attend(server, server->last ? server->last : snapshot);
    snapshot_free(snapshot);
    clients_sweep(&server->clients);
    evconnlistener_enable(server->listener);
    uint64_t now_ms = clock_monotonic_ms();
    if (server->last && (now_ms >= server->shutdown_ms ||
                         (now_ms >= server->watch_ms && !clients_are_owed(&server->clients)))) {
        event_base_loopbreak(server->base);
    }
    struct timeval pause = clock_timeval(server->last            ? 10
                                         : server->waiters.count ? TICK_MS
                                                                 : 1000);
    evtimer_add(server->alarm, &pause);
}

static void wait_for_view(struct server *server, struct evhttp_request *request,
                          const struct view *view)
{
    if (server->waiters.count == WAITERS_MAX) {
        attend(server, NULL); /* most have been dropped, since they outnumber the clients */
    }
    uint64_t now_ms = clock_monotonic_ms();
    /* All pages are due at the same instants, and so share a snapshot. */
    uint64_t due_ms = view->paced ? now_ms - now_ms % server->news_ms + server->news_ms : now_ms;
    ARRAY_PUSH(server->waiters, (struct waiter){request, view, due_ms});
    event_active(server->alarm, EV_TIMEOUT, 0);
}

/* The path is /incidents/N/NAME, as in the run directory. Returns NULL for any other. */
static char *find_evidence(const struct server *server, const char *path)
{
    static const char prefix[] = "/incidents/";
    if (strncmp(path, prefix, sizeof prefix - 1) != 0) {
        return NULL;
    }
    char *name;
    uint64_t number = strtoull(path + sizeof prefix - 1, &name, 10);
    bool known = strcmp(name, "/log.txt") == 0 || strcmp(name, "/stacks.txt") == 0;
    return known ? page_read_evidence(server->config->run_dir->path, number, name + 1) : NULL;
}

static void serve_at_once(struct server *server, struct evhttp_request *request, const char *path)
{
    bool readiness = strcmp(path, "/readyz") == 0;
    uint64_t turned_ms = server->turned_ms;
    if (!readiness && strcmp(path, "/healthz") != 0) {
        char *text = find_evidence(server, path);
        reply_text(request, text ? HTTP_OK : HTTP_NOTFOUND,
                   text ? text
                        : "not found; there are /, /metrics, /api/v1/job, /healthz and /readyz\n");
        free(text);
    } else if (clock_monotonic_ms() - turned_ms >= STUCK_MS) {
        reply_text(request, HTTP_SERVUNAVAIL, "the coordinator is not responding\n");
    } else if (readiness && !server->ready) {
        reply_text(request, HTTP_SERVUNAVAIL, "the job is over\n");
    } else {
        reply_text(request, HTTP_OK, "ok\n");
    }
}

static void on_request(struct evhttp_request *request, void *data)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
        reply_text(request, HTTP_BADMETHOD, "this server is read-only\n");
        return;
    }
    for (const struct view *view = views; path && view < views + COUNT_OF(views); view++) {
        if (strcmp(path, view->path) == 0) {
            wait_for_view(data, request, view);
            return;
        }
    }
    serve_at_once(data, request, path ? path : "");
}

/* With no descriptor left, trying again at once would spin. on_wake enables the listener again. */
static void on_accept_error(struct evconnlistener *listener, void *data)
{
    (void)data;
    evconnlistener_disable(listener);
}

static void *serve(void *data)
{
    struct server *server = data;
    struct event *bell =
        event_new(server->base, server->bell, EV_READ | EV_PERSIST, on_wake, server);
    event_add(bell, NULL);
    event_active(server->alarm, EV_TIMEOUT, 0);
    event_base_dispatch(server->base);
    clients_drop_all(&server->clients);
    attend(server, NULL);
    event_free(bell);
    event_free(server->alarm);
    evhttp_free(server->http);
    event_base_free(server->base);
    snapshot_free(server->last);
    free(server->waiters.items);
    return NULL;
}

struct server *server_start(const struct monitor_config *config)
{
    struct server *server = alloc(sizeof *server);
    server->config = config;
    server->ready = true;
    server->turned_ms = clock_monotonic_ms();
    server->news_ms = NEWS_MS;
    server->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    server->base = event_base_new();
    server->listener = server->base
                           ? evconnlistener_new(server->base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0,
                                                config->options->listener)
                           : NULL;
    if (server->bell < 0 || !server->listener) {
        free(server);
        return NULL;
    }
    server->alarm = evtimer_new(server->base, on_wake, server);
    server->http = evhttp_new(server->base);
    evhttp_bind_listener(server->http, server->listener);
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    evhttp_set_allowed_methods(server->http, UINT16_MAX);
    evhttp_set_gencb(server->http, on_request, server);
    clients_limit(&server->clients, server->http);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&server->thread, NULL, serve, server);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(server);
    }
    return error ? NULL : server;
}

unsigned server_poll(struct server *server, bool ready)
{
    server->turned_ms = clock_monotonic_ms();
    server->ready = ready;
    /* No new snapshot is made while the last one waits to be rendered. */
    return server->delivered ? 0 : atomic_exchange(&server->wants, 0);
}

void server_deliver(struct server *server, struct snapshot *snapshot)
{
    snapshot_free(atomic_exchange(&server->delivered, snapshot));
    eventfd_write(server->bell, 1);
}

void server_finish(struct server *server, struct snapshot *last)
{
    server->ready = false;
    server_deliver(server, last);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SERVER_SHUTDOWN_GRACE_MS / 1000 + 1;
    if (pthread_timedjoin_np(server->thread, NULL, &deadline) == 0) {
        close(server->bell);
        free(server);
    }
}
