/* Limits that evhttp lacks, for --http and `aimaster serve`: how many clients there are, and for
 * how long. Without them, clients could use up the descriptors and memory of the whole process. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>
#include <stdint.h>

#define CLIENTS_MAX 64

struct clients {
    struct client {
        struct bufferevent *stream;
        uint64_t since_ms;
    } items[CLIENTS_MAX]; /* the oldest first */
    size_t count;
};

void clients_limit(struct clients *clients, struct evhttp *http);

/* The bevcb that clients_limit sets, for a server that has more to do to each stream. */
struct bufferevent *clients_admit(struct event_base *base, void *data);

/* Forgets the clients that have left, and closes those that have stayed too long or hold too much
 * memory. */
void clients_sweep(struct clients *clients);

/* Whether any answer has yet to be sent. */
bool clients_are_owed(struct clients *clients);
void clients_drop_all(struct clients *clients);
