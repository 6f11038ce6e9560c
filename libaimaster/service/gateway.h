/* The HTTP server: it reads requests, has their signatures checked, and sends the replies. */
#pragma once

#include <event2/event.h>

#include "monitor/http_clients.h"
#include "service/access_key.h"
#include "service/queue.h"

struct gateway {
    struct queue *queue;
    const struct access_key *key;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct clients clients;
};

/* Takes the listening socket. `queue` and `key` must be set. */
void gateway_open(struct gateway *gateway, struct event_base *base, int listener);
void gateway_tick(struct gateway *gateway);
void gateway_close(struct gateway *gateway);
