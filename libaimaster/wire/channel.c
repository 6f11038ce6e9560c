#include "wire/channel.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <zmq.h>

#include "base/alloc.h"
#include "wire/message.h"

#define LARGEST_TO_COORDINATOR (8 * 1024 * 1024)
#define LARGEST_FROM_COORDINATOR (256 * 1024 * 1024) /* a large job's report or stacks */

/* Messages taken before the rest of the loop gets a turn. */
#define BATCH 256

struct channel {
    void *context;
    void *socket;
    bool serves;
    struct event *readable;
    struct event *again;
    channel_handler *handler;
    void *data;
};

static void set_option(struct channel *channel, int option, int value)
{
    zmq_setsockopt(channel->socket, option, &value, sizeof value);
}

/* ZMQ_FD signals an edge, which any call on the socket may swallow. */
static void look_again(struct channel *channel)
{
    if (!evtimer_pending(channel->again, NULL)) {
        evtimer_add(channel->again, &(struct timeval){0});
    }
}

static void deliver(struct channel *channel, const struct peer *from, zmq_msg_t *frame)
{
    Wire__Message *message = wire__message__unpack(NULL, zmq_msg_size(frame), zmq_msg_data(frame));
    if (message) {
        if (message->version != WIRE_VERSION ? message->version != 0 : message_is_valid(message)) {
            channel->handler(channel->data, from, message);
        }
        wire__message__free_unpacked(message, NULL);
    }
}

static bool receive(struct channel *channel)
{
    struct peer from = {0};
    int size = 0;
    if (channel->serves) {
        size = zmq_recv(channel->socket, from.id, sizeof from.id, ZMQ_DONTWAIT);
        from.size = (unsigned char)size;
    }
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool received = size >= 0 && zmq_msg_recv(&frame, channel->socket, ZMQ_DONTWAIT) >= 0;
    if (received && !zmq_msg_more(&frame) && size <= (int)sizeof from.id) {
        deliver(channel, &from, &frame);
    }
    while (zmq_msg_more(&frame) && zmq_msg_recv(&frame, channel->socket, ZMQ_DONTWAIT) >= 0) {
    }
    zmq_msg_close(&frame);
    return received;
}

static void on_ready(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    struct channel *channel = data;
    for (int taken = 0; taken < BATCH; taken++) {
        int events = 0;
        if (zmq_getsockopt(channel->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}) == 0 &&
            !(events & ZMQ_POLLIN)) {
            return;
        }
        if (!receive(channel)) {
            break;
        }
    }
    look_again(channel);
}

static struct channel *channel_new(struct event_base *base, bool serves, channel_handler *handler,
                                   void *data)
{
    struct channel *channel = alloc(sizeof *channel);
    *channel = (struct channel){.serves = serves, .handler = handler, .data = data};
    channel->context = zmq_ctx_new();
    channel->socket = zmq_socket(channel->context, serves ? ZMQ_ROUTER : ZMQ_DEALER);
    int fd;
    if (zmq_getsockopt(channel->socket, ZMQ_FD, &fd, &(size_t){sizeof fd}) != 0) {
        fprintf(stderr, "aimaster: cannot make a socket: %s\n", zmq_strerror(zmq_errno()));
        exit(1);
    }
    int64_t largest = serves ? LARGEST_TO_COORDINATOR : LARGEST_FROM_COORDINATOR;
    zmq_setsockopt(channel->socket, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    /* A decision or a death must not be dropped. Senders hold back what is
     * periodic when they hear nothing, and so keep the queue short. */
    set_option(channel, ZMQ_SNDHWM, 0);
    set_option(channel, ZMQ_RCVHWM, BATCH);
    channel->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_ready, channel);
    channel->again = evtimer_new(base, on_ready, channel);
    event_add(channel->readable, NULL);
    look_again(channel);
    return channel;
}

struct channel *channel_serve(struct event_base *base, int listener, channel_handler *handler,
                              void *data)
{
    struct channel *channel = channel_new(base, true, handler, data);
    set_option(channel, ZMQ_ROUTER_HANDOVER, 1);
    set_option(channel, ZMQ_USE_FD, listener);
    zmq_bind(channel->socket, "tcp://*:*"); /* with ZMQ_USE_FD, only the scheme counts */
    return channel;
}

struct channel *channel_connect(struct event_base *base, const struct address *address,
                                channel_handler *handler, void *data)
{
    struct channel *channel = channel_new(base, false, handler, data);
    /* An id of our own survives a reconnection. ZeroMQ reserves a leading zero. */
    unsigned char id[16] = {'a'};
    if (getrandom(id + 1, sizeof id - 1, 0) > 0) {
        zmq_setsockopt(channel->socket, ZMQ_ROUTING_ID, id, sizeof id);
    }
    set_option(channel, ZMQ_IPV6, address->host[0] == '[');
    set_option(channel, ZMQ_RECONNECT_IVL_MAX, 1000);
    char *endpoint = alloc_printf("tcp://%s:%d", address->host, address->port);
    zmq_connect(channel->socket, endpoint);
    free(endpoint);
    return channel;
}

void channel_send(struct channel *channel, const struct peer *to, Wire__Message *message)
{
    message->version = WIRE_VERSION;
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, wire__message__get_packed_size(message)) != 0) {
        abort();
    }
    wire__message__pack(message, zmq_msg_data(&frame));
    if (to) {
        while (zmq_send(channel->socket, to->id, to->size, ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0 &&
               zmq_errno() == EINTR) {
        }
    }
    while (zmq_msg_send(&frame, channel->socket, ZMQ_DONTWAIT) < 0 && zmq_errno() == EINTR) {
    }
    zmq_msg_close(&frame);
    look_again(channel);
}

void channel_send_empty(struct channel *channel, const struct peer *to,
                        Wire__Message__BodyCase body)
{
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *message = WIRE_MESSAGE(PING, ping, &empty);
    message->body_case = body;
    channel_send(channel, to, message);
}

void channel_free(struct channel *channel, int linger_ms)
{
    event_free(channel->readable);
    event_free(channel->again);
    set_option(channel, ZMQ_LINGER, linger_ms);
    zmq_close(channel->socket);
    while (zmq_ctx_term(channel->context) != 0 && zmq_errno() == EINTR) {
    }
    free(channel);
}
