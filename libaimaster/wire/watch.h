/* A ZeroMQ socket in a libevent loop. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

struct socket_watch {
    void *socket;
    bool (*read_one)(void *data); /* without waiting; false if there was no message */
    void *data;
    struct event *readable;
    struct event *again;
};

/* Makes the socket, and exits if it cannot. */
void watch_open(struct socket_watch *watch, struct event_base *base, void *context, int type,
                bool (*read_one)(void *), void *data);
void watch_close(struct socket_watch *watch, int linger_ms);

void watch_set(const struct socket_watch *watch, int option, int value);

/* Call it after any call on the socket: ZMQ_FD is edge-triggered, and that call may have consumed
 * the edge. */
void watch_look_again(struct socket_watch *watch);
