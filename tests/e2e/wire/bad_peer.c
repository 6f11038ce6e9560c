/* A peer that has the job's token and misbehaves, towards a coordinator on this machine.
 *
 * usage: AIMASTER_TOKEN=... bad_peer PORT DEED
 *
 * It prints each refusal, and exits once the coordinator has read all that it sent. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

#include "base/alloc.h"
#include "wire/channel.h"
#include "wire/message.h"

#define MEBIBYTE ((size_t)1024 * 1024)
#define LENGTH_SIZE 4 /* bytes of a varint */
#define FLOOD 20000   /* four times an agent's burst */

static void *context;
static void *line;
static char *endpoint;
static struct keys keys;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "bad_peer: %s\n", what);
        exit(1);
    }
}

static void dial(const struct key_pair *pair)
{
    line = zmq_socket(context, ZMQ_DEALER);
    struct node_id id = channel_new_id();
    zmq_setsockopt(line, ZMQ_ROUTING_ID, &id, sizeof id);
    zmq_setsockopt(line, ZMQ_CURVE_SERVERKEY, keys.coordinator.public, KEY_SIZE);
    zmq_setsockopt(line, ZMQ_CURVE_PUBLICKEY, pair->public, KEY_SIZE);
    zmq_setsockopt(line, ZMQ_CURVE_SECRETKEY, pair->secret, KEY_SIZE);
    zmq_setsockopt(line, ZMQ_RCVHWM, &(int){0}, sizeof(int));
    zmq_socket_monitor(line, "inproc://news",
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                           ZMQ_EVENT_DISCONNECTED);
}

/* Connects, the first time. Returns the connection's next event. */
static int await_news(void)
{
    static void *news;
    if (!news) {
        news = zmq_socket(context, ZMQ_PAIR);
        zmq_connect(news, "inproc://news");
        zmq_connect(line, endpoint);
    }
    uint16_t event = 0;
    zmq_recv(news, &event, sizeof event, 0);
    zmq_recv(news, NULL, 0, 0);
    return event;
}

static void connect_as_one_of_the_job(void)
{
    dial(&keys.peer);
    require(await_news() == ZMQ_EVENT_HANDSHAKE_SUCCEEDED, "the token was refused");
}

static void say(Wire__Message *message, uint32_t version)
{
    message->version = version;
    uint8_t *bytes = alloc(wire__message__get_packed_size(message));
    zmq_send(line, bytes, wire__message__pack(message, bytes), 0);
    free(bytes);
}

/* An order to stop the job, made longer by a field that no release knows. */
static void say_stop(uint32_t version, size_t padding)
{
    Wire__Query query = WIRE__QUERY__INIT;
    query.kind = WIRE__QUERY__KIND__STOP;
    query.signal = SIGTERM;
    Wire__Message *message = WIRE_MESSAGE(QUERY, query, &query);
    uint8_t *bytes = alloc(LENGTH_SIZE + padding);
    for (size_t i = 0; i < LENGTH_SIZE; i++) {
        bytes[i] = (padding >> 7 * i & 0x7f) | (i + 1 < LENGTH_SIZE ? 0x80 : 0);
    }
    message->base.n_unknown_fields = 1;
    message->base.unknown_fields = &(ProtobufCMessageUnknownField){
        1000, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, LENGTH_SIZE + padding, bytes};
    say(message, version);
    free(bytes);
}

/* Messages are read in order, so the answer to a query shows that all before it have been. */
static void await_all_read(void)
{
    say(WIRE_MESSAGE(QUERY, query, &(Wire__Query)WIRE__QUERY__INIT), WIRE_VERSION);
    for (bool answered = false; !answered;) {
        zmq_msg_t frame;
        zmq_msg_init(&frame);
        zmq_msg_recv(&frame, line, 0);
        Wire__Message *message = message_decode(zmq_msg_data(&frame), zmq_msg_size(&frame));
        require(message, "an answer is not valid");
        if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
            printf("refused: %s\n", message->refusal->reason);
        }
        answered = message->body_case == WIRE__MESSAGE__BODY_REPLY;
        wire__message__free_unpacked(message, NULL);
        zmq_msg_close(&frame);
    }
}

static void join_as_a_watcher(void)
{
    connect_as_one_of_the_job();
    say(WIRE_MESSAGE(HELLO, hello, &(Wire__Hello)WIRE__HELLO__INIT), WIRE_VERSION);
}

static void leave(void)
{
    say(WIRE_MESSAGE(BYE, bye, &(Wire__Empty)WIRE__EMPTY__INIT), WIRE_VERSION);
    await_all_read();
}

/* Eight, each malformed in its own way. */
static void send_malformed(void)
{
    join_as_a_watcher();
    zmq_send(line, "\xff\xff\xff\xff", 4, 0);
    zmq_send(line, "", 0, 0);
    zmq_send(line, (uint8_t[]){0x08, WIRE_VERSION}, 2, 0);                /* no body */
    zmq_send(line, (uint8_t[]){0x08, WIRE_VERSION, 0x1a, 0x7f, 1}, 5, 0); /* cut short */
    zmq_send(line, "a frame too many", 16, ZMQ_SNDMORE);
    say_stop(WIRE_VERSION, 0);

    Wire__Role role = WIRE__ROLE__INIT;
    role.name = "../worker";
    role.count = 1;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.topology = &(Wire__Topology)WIRE__TOPOLOGY__INIT;
    hello.topology->roles = &(Wire__Role *){&role};
    hello.topology->n_roles = hello.topology->nodes = 1;
    hello.endpoint = &(Wire__Endpoint)WIRE__ENDPOINT__INIT;
    say(WIRE_MESSAGE(HELLO, hello, &hello), WIRE_VERSION);

    Wire__Event event = WIRE__EVENT__INIT;
    event.kind = WIRE__EVENT__KIND__RANK_ENDED;
    event.instance = "worker-0";
    event.exit_code = 1; /* and no diagnosis */
    Wire__Events events = WIRE__EVENTS__INIT;
    events.events = &(Wire__Event *){&event};
    events.first = events.n_events = 1;
    say(WIRE_MESSAGE(EVENTS, events, &events), WIRE_VERSION);

    say(WIRE_MESSAGE(FINISH, finish, &(Wire__Finish)WIRE__FINISH__INIT), WIRE_VERSION);
    leave();
}

static void send_oversized(void)
{
    connect_as_one_of_the_job();
    say_stop(WIRE_VERSION, 8 * MEBIBYTE);
    await_all_read();
}

static void send_huge(void)
{
    connect_as_one_of_the_job();
    say_stop(WIRE_VERSION, 16 * MEBIBYTE);
    require(await_news() == ZMQ_EVENT_DISCONNECTED, "the connection was not cut");
}

/* Its Bye is dropped with the rest, so it is lost as a node that has died would be. */
static void send_flood(void)
{
    join_as_a_watcher();
    for (int i = 0; i < FLOOD; i++) {
        say(WIRE_MESSAGE(HEARTBEAT, heartbeat, &(Wire__Heartbeat)WIRE__HEARTBEAT__INIT),
            WIRE_VERSION);
    }
    leave();
}

static void send_other_version(void)
{
    connect_as_one_of_the_job();
    say_stop(WIRE_VERSION + 1, 0);
    await_all_read();
}

/* It knows the coordinator's public key, which is all that CURVE without ZAP asks. */
static void use_other_key(void)
{
    struct keys other;
    keys_derive(&other, "the token of another job");
    dial(&other.peer);
    require(await_news() == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH, "another key was not refused");
}

/* Shows that what the other deeds have dropped would have stopped the job. */
static void send_stop(void)
{
    connect_as_one_of_the_job();
    say_stop(WIRE_VERSION, 8 * MEBIBYTE - 100);
    await_all_read();
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*commit)(void);
    } deeds[] = {{"malformed", send_malformed},
                 {"oversized", send_oversized},
                 {"huge", send_huge},
                 {"flood", send_flood},
                 {"version", send_other_version},
                 {"key", use_other_key},
                 {"stop", send_stop}};
    const char *token = getenv("AIMASTER_TOKEN");
    require(count == 3 && token, "usage: AIMASTER_TOKEN=... bad_peer PORT DEED");
    keys_derive(&keys, token);
    context = zmq_ctx_new();
    endpoint = alloc_printf("tcp://127.0.0.1:%ld", strtol(arguments[1], NULL, 10));
    for (size_t i = 0; i < COUNT_OF(deeds); i++) {
        if (strcmp(deeds[i].name, arguments[2]) == 0) {
            deeds[i].commit();
            return 0;
        }
    }
    require(false, "no such deed");
}
