#include "monitor/http_clients.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <string.h>

#include "base/clock.h"

#define REQUEST_SIZE (16 * 1024)
#define LONGEST_STAY_MS 30000
#define UNSENT_SIZE (128 * 1024 * 1024)

/* evhttp tells nobody when it closes a connection that has sent no request. But we hold
 * a reference to the stream, and freeing it clears its callbacks. */
static bool has_left(const struct client *client)
{
    bufferevent_event_cb callback;
    bufferevent_getcb(client->stream, NULL, NULL, &callback, NULL);
    return !callback;
}

static size_t unsent(const struct client *client)
{
    return has_left(client) ? 0 : evbuffer_get_length(bufferevent_get_output(client->stream));
}

static void drop(struct clients *clients, size_t index)
{
    struct client *client = &clients->items[index];
    if (!has_left(client)) {
        bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
    }
    bufferevent_decref(client->stream);
    memmove(client, client + 1, (--clients->count - index) * sizeof *client);
}

void clients_sweep(struct clients *clients)
{
    uint64_t now_ms = clock_monotonic_ms();
    size_t newer_size = 0;
    for (size_t i = clients->count; i-- > 0;) {
        const struct client *client = &clients->items[i];
        size_t size = unsent(client);
        if (has_left(client) || now_ms - client->since_ms >= LONGEST_STAY_MS ||
            (size > 0 && newer_size > UNSENT_SIZE)) {
            drop(clients, i);
        } else {
            newer_size += size;
        }
    }
}

/* The oldest client is dropped, so that idle connections cannot shut a scraper out. */
struct bufferevent *clients_admit(struct event_base *base, void *data)
{
    struct clients *clients = data;
    clients_sweep(clients);
    if (clients->count == CLIENTS_MAX) {
        drop(clients, 0);
    }
    struct bufferevent *stream = bufferevent_socket_new(base, -1, 0);
    /* evhttp goes on reading while it answers, to see the client leave. */
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * REQUEST_SIZE);
    bufferevent_incref(stream);
    clients->items[clients->count++] = (struct client){stream, clock_monotonic_ms()};
    return stream;
}

void clients_limit(struct clients *clients, struct evhttp *http)
{
    evhttp_set_bevcb(http, clients_admit, clients);
    evhttp_set_max_headers_size(http, REQUEST_SIZE);
    evhttp_set_max_body_size(http, REQUEST_SIZE);
}

bool clients_are_owed(struct clients *clients)
{
    for (size_t i = 0; i < clients->count; i++) {
        if (unsent(&clients->items[i]) > 0) {
            return true;
        }
    }
    return false;
}

void clients_drop_all(struct clients *clients)
{
    while (clients->count > 0) {
        drop(clients, clients->count - 1);
    }
}
