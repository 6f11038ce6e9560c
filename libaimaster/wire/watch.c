#include "wire/watch.h"

#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

/* Messages taken before the rest of the loop gets a turn. */
#define BATCH 256

void watch_set(const struct socket_watch *watch, int option, int value)
{
    zmq_setsockopt(watch->socket, option, &value, sizeof value);
}

void watch_look_again(struct socket_watch *watch)
{
    if (!evtimer_pending(watch->again, NULL)) {
        evtimer_add(watch->again, &(struct timeval){0});
    }
}

static void on_ready(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    struct socket_watch *watch = data;
    for (int taken = 0; taken < BATCH; taken++) {
        /* A receive that finds nothing arms ZMQ_FD again, as ZMQ_EVENTS would with a system
         * call for every message. */
        if (!watch->read_one(watch->data)) {
            return;
        }
    }
    watch_look_again(watch);
}

void watch_open(struct socket_watch *watch, struct event_base *base, void *context, int type,
                bool (*read_one)(void *), void *data)
{
    *watch = (struct socket_watch){
        .socket = zmq_socket(context, type), .read_one = read_one, .data = data};
    int fd;
    if (zmq_getsockopt(watch->socket, ZMQ_FD, &fd, &(size_t){sizeof fd}) != 0) {
        fprintf(stderr, "aimaster: cannot make a socket: %s\n", zmq_strerror(zmq_errno()));
        exit(1);
    }
    watch->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_ready, watch);
    watch->again = evtimer_new(base, on_ready, watch);
    event_add(watch->readable, NULL);
    watch_look_again(watch);
}

void watch_close(struct socket_watch *watch, int linger_ms)
{
    if (watch->socket) {
        event_free(watch->readable);
        event_free(watch->again);
        watch_set(watch, ZMQ_LINGER, linger_ms);
        zmq_close(watch->socket);
    }
}
