/* Simulated agents, each with a CURVE connection of its own to a real coordinator.
 *
 * usage: agents HOST:PORT NODES FIRST COUNT
 * It is COUNT of a job's NODES, from rank FIRST. Each has eight instances of one rank, and
 * sends a heartbeat every second and a ping every five. Whenever all have been told to start, it
 * prints when the last was told to stop and when to start, in milliseconds of CLOCK_MONOTONIC.
 * At an 'x' on standard input, one instance fails. At an 'a', each connection carries an hour's
 * pings as fast as they are answered, and then it prints a line. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zmq.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "job/topology.h"
#include "wire/channel.h"
#include "wire/message.h"
#include "wire/watch.h"

#define INSTANCES 8
#define SLICES 100 /* of a second, over which the heartbeats are spread */
#define PORTS 16
#define PINGS_AN_HOUR 720
#define PINGS_AT_ONCE 16

struct agent {
    struct fleet *fleet;
    struct socket_watch watch;
    int rank;
    bool welcomed;
    bool running;
    int attempt;
    int answers_due; /* while it ages */
    uint64_t epoch;
    uint64_t steps;
    uint64_t last_event;
    char names[INSTANCES][24];
};

struct fleet {
    struct event_base *base;
    void *context;
    struct keys keys;
    char *endpoint;
    struct agent *agents;
    int nodes;
    int first;
    int count;
    int connected;
    int welcomed;
    int running;
    int aging;
    int slice;
    uint64_t stopped_ms;
};

static void send_message(struct agent *agent, Wire__Message *message)
{
    static uint8_t bytes[16384];
    message->version = WIRE_VERSION;
    message->epoch = agent->epoch;
    zmq_send(agent->watch.socket, bytes, wire__message__pack(message, bytes), ZMQ_DONTWAIT);
    watch_look_again(&agent->watch);
}

/* Two events for each instance, or with `only` for the first. */
static void send_events(struct agent *agent, Wire__Event__Kind first, Wire__Event__Kind second,
                        bool only)
{
    static const struct diagnosis killed = {.verdict = VERDICT_RETRY,
                                            .blame = BLAME_ROOT,
                                            .rank = -1,
                                            .category = "crash",
                                            .error = "killed"};
    Wire__Diagnosis diagnosis = diagnosis_to_wire(&killed);
    Wire__Event events[2 * INSTANCES];
    Wire__Event *listed[2 * INSTANCES];
    Wire__Events batch = WIRE__EVENTS__INIT;
    batch.first = agent->last_event + 1;
    batch.events = listed;
    batch.n_events = only ? 1 : COUNT_OF(events);
    for (size_t i = 0; i < batch.n_events; i++) {
        Wire__Event *event = listed[i] = &events[i];
        wire__event__init(event);
        event->kind = i % 2 ? second : first;
        event->instance = agent->names[i / 2];
        event->attempt_id = (uint64_t)agent->attempt;
        event->pid = 1000;
        event->rank = agent->rank * INSTANCES + (int)i / 2;
        event->exit_code = event->kind == WIRE__EVENT__KIND__EXITED ? 128 + SIGKILL : 0;
        event->diagnosis = event->exit_code ? &diagnosis : NULL;
    }
    agent->last_event += batch.n_events;
    send_message(agent, WIRE_MESSAGE(EVENTS, events, &batch));
}

static void send_heartbeat(struct agent *agent)
{
    Wire__Sample samples[INSTANCES];
    Wire__Sample *listed[INSTANCES];
    Wire__RankSample ranks[INSTANCES];
    Wire__RankSample *listed_ranks[INSTANCES];
    Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
    heartbeat.last_event = agent->last_event;
    heartbeat.samples = listed;
    heartbeat.n_samples = agent->running ? INSTANCES : 0;
    agent->steps++;
    for (int i = 0; i < INSTANCES; i++) {
        wire__rank_sample__init(listed_ranks[i] = &ranks[i]);
        ranks[i].rank = (uint32_t)(agent->rank * INSTANCES + i);
        ranks[i].step = ranks[i].steps = agent->steps;
        ranks[i].step_us = 1000000;
        ranks[i].outside_us = 800000 + ranks[i].rank % 1000;
        wire__sample__init(listed[i] = &samples[i]);
        samples[i].instance = agent->names[i];
        samples[i].attempt_id = (uint64_t)agent->attempt;
        samples[i].fresh = true;
        samples[i].steps = agent->steps;
        samples[i].cpu_ms = 1000 * agent->steps;
        samples[i].memory_bytes = 1U << 30;
        samples[i].ranks = &listed_ranks[i];
        samples[i].n_ranks = 1;
    }
    send_message(agent, WIRE_MESSAGE(HEARTBEAT, heartbeat, &heartbeat));
}

static void obey(struct agent *agent, const Wire__Order *order)
{
    struct fleet *fleet = agent->fleet;
    if (order->signal && agent->running && (int)order->attempt_id == agent->attempt) {
        agent->running = false;
        fleet->stopped_ms = clock_monotonic_ms();
        fleet->running--;
        send_events(agent, WIRE__EVENT__KIND__EXITED, WIRE__EVENT__KIND__GONE, false);
    } else if (!order->signal && (int)order->attempt_id > agent->attempt) {
        agent->running = true;
        agent->attempt = (int)order->attempt_id;
        send_events(agent, WIRE__EVENT__KIND__STARTED, WIRE__EVENT__KIND__RANK_ATTACHED, false);
        if (++fleet->running == fleet->count) {
            printf("%llu %llu\n", (unsigned long long)fleet->stopped_ms,
                   (unsigned long long)clock_monotonic_ms());
        }
    }
}

static void send_pings(struct agent *agent, int count)
{
    for (int i = 0; i < count; i++) {
        send_message(agent, WIRE_MESSAGE(PING, ping, &(Wire__Empty)WIRE__EMPTY__INIT));
    }
}

static void age(struct agent *agent)
{
    if (agent->answers_due == 0 && --agent->fleet->aging == 0) {
        puts("aged");
    } else if (agent->answers_due > 0 && agent->answers_due % PINGS_AT_ONCE == 0) {
        send_pings(agent, PINGS_AT_ONCE);
    }
}

static bool read_one(void *data)
{
    static uint8_t bytes[65536];
    struct agent *agent = data;
    int size = zmq_recv(agent->watch.socket, bytes, sizeof bytes, ZMQ_DONTWAIT);
    Wire__Message *message =
        size > 0 && size <= (int)sizeof bytes ? message_decode(bytes, (size_t)size) : NULL;
    if (!message) {
        return size >= 0;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_WELCOME) {
        agent->fleet->welcomed += !agent->welcomed;
        agent->welcomed = true;
        agent->epoch = message->epoch;
    } else if (message->body_case == WIRE__MESSAGE__BODY_ORDERS && message->orders->n_orders > 0) {
        obey(agent, message->orders->orders[0]);
    } else if (message->body_case == WIRE__MESSAGE__BODY_PING && agent->answers_due > 0) {
        agent->answers_due--;
        age(agent);
    } else if (message->body_case == WIRE__MESSAGE__BODY_UNKNOWN ||
               message->body_case == WIRE__MESSAGE__BODY_REFUSAL) {
        fprintf(stderr, "agent %d was refused, or given up\n", agent->rank);
        exit(1);
    }
    wire__message__free_unpacked(message, NULL);
    return true;
}

static void say_hello(struct agent *agent)
{
    Wire__Role role = WIRE__ROLE__INIT;
    role.name = "worker";
    role.count = (uint32_t)agent->fleet->nodes * INSTANCES;
    Wire__Endpoint endpoint = WIRE__ENDPOINT__INIT;
    endpoint.ports = (uint32_t[PORTS]){0};
    endpoint.n_ports = PORTS;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.node = alloc_printf("node-%d", agent->rank);
    hello.topology = &(Wire__Topology)WIRE__TOPOLOGY__INIT;
    hello.topology->roles = (Wire__Role *[]){&role};
    hello.topology->n_roles = 1;
    hello.topology->nodes = (uint32_t)agent->fleet->nodes;
    hello.rank = agent->rank;
    hello.topology->framework = FRAMEWORK_PYTORCH;
    hello.endpoint = &endpoint;
    send_message(agent, WIRE_MESSAGE(HELLO, hello, &hello));
    free(hello.node);
}

static void connect_next(struct fleet *fleet)
{
    struct agent *agent = &fleet->agents[fleet->connected];
    *agent =
        (struct agent){.fleet = fleet, .rank = fleet->first + fleet->connected++, .attempt = -1};
    for (int i = 0; i < INSTANCES; i++) {
        snprintf(agent->names[i], sizeof agent->names[i], "worker-%d", agent->rank * INSTANCES + i);
    }
    watch_open(&agent->watch, fleet->base, fleet->context, ZMQ_DEALER, read_one, agent);
    void *socket = agent->watch.socket;
    struct node_id id = channel_new_id();
    zmq_setsockopt(socket, ZMQ_ROUTING_ID, &id, sizeof id);
    zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, fleet->keys.coordinator.public, KEY_SIZE);
    zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, fleet->keys.peer.public, KEY_SIZE);
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, fleet->keys.peer.secret, KEY_SIZE);
    zmq_connect(socket, fleet->endpoint);
    say_hello(agent);
}

static void on_slice(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    struct fleet *fleet = data;
    while (fleet->connected < fleet->count && fleet->connected - fleet->welcomed < 500) {
        connect_next(fleet);
    }
    fleet->slice = (fleet->slice + 1) % SLICES;
    for (int rank = fleet->slice; rank < fleet->connected; rank += SLICES) {
        struct agent *agent = &fleet->agents[rank];
        if (agent->welcomed) {
            send_heartbeat(agent);
        }
        if (agent->welcomed && agent->steps % 5 == (uint64_t)rank % 5) {
            send_pings(agent, 1);
        }
    }
}

static void on_input(evutil_socket_t fd, short what, void *data)
{
    (void)what;
    struct fleet *fleet = data;
    char word;
    if (read(fd, &word, 1) != 1) {
        _exit(0);
    }
    if (word == 'x') {
        send_events(&fleet->agents[fleet->count / 2], WIRE__EVENT__KIND__EXITED,
                    WIRE__EVENT__KIND__NONE, true);
        return;
    }
    for (fleet->aging = 0; fleet->aging < fleet->count; fleet->aging++) {
        fleet->agents[fleet->aging].answers_due = PINGS_AN_HOUR;
        send_pings(&fleet->agents[fleet->aging], PINGS_AT_ONCE);
    }
}

int main(int argc, char **argv)
{
    static struct fleet fleet;
    char *error = "usage: agents HOST:PORT NODES FIRST COUNT";
    if (argc != 5 || !keys_find(&fleet.keys, NULL, false, &error)) {
        fprintf(stderr, "%s\n", error);
        return 2;
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    setlinebuf(stdout);
    fleet.endpoint = alloc_printf("tcp://%s", argv[1]);
    fleet.nodes = (int)strtol(argv[2], NULL, 10);
    fleet.first = (int)strtol(argv[3], NULL, 10);
    fleet.count = (int)strtol(argv[4], NULL, 10);
    fleet.agents = alloc((size_t)fleet.count * sizeof *fleet.agents);
    fleet.base = event_base_new();
    fleet.context = zmq_ctx_new();
    zmq_ctx_set(fleet.context, ZMQ_MAX_SOCKETS, fleet.count + 1);
    event_add(event_new(fleet.base, -1, EV_PERSIST, on_slice, &fleet),
              &(struct timeval){.tv_usec = 1000000 / SLICES});
    event_add(event_new(fleet.base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, &fleet), NULL);
    return event_base_dispatch(fleet.base);
}
