/* A ZeroMQ socket in a libevent loop, carrying the messages of aimaster.proto. */
#pragma once

#include <event2/event.h>

#include "aimaster.pb-c.h"
#include "wire/address.h"

#define WIRE_VERSION 1

/* Who sent a message to the coordinator. All zeros on the other side. */
struct peer {
    unsigned char size;
    unsigned char id[31];
};

struct channel;

/* The message has passed message_is_valid, unless its version is another. */
typedef void channel_handler(void *data, const struct peer *from, const Wire__Message *message);

/* The coordinator's end. It takes the listening socket. */
struct channel *channel_serve(struct event_base *base, int listener, channel_handler *handler,
                              void *data);

/* Connects in the background, again and again. What is sent meanwhile is queued. */
struct channel *channel_connect(struct event_base *base, const struct address *address,
                                channel_handler *handler, void *data);

/* Never blocks. `to` is NULL on a channel that connected. */
void channel_send(struct channel *channel, const struct peer *to, Wire__Message *message);

/* Sends a message whose body is an Empty. */
void channel_send_empty(struct channel *channel, const struct peer *to,
                        Wire__Message__BodyCase body);

/* Gives what is still queued up to `linger_ms` to leave. */
void channel_free(struct channel *channel, int linger_ms);

/* A message with that body, as in WIRE_MESSAGE(STOP, stop, &stop). */
#define WIRE_MESSAGE(CASE, field, value)                                                           \
    (&(Wire__Message){.base = PROTOBUF_C_MESSAGE_INIT(&wire__message__descriptor),                 \
                      .body_case = WIRE__MESSAGE__BODY_##CASE,                                     \
                      .field = (value)})
