/* A stand-in for wire/channel.c. A connection keeps its order; what is in it when it
 * breaks is lost. Single messages are lost and doubled too, which is worse than TCP. */
#include "wire/message.h"
#include "world.h"

#define LOSSES_IN_A_ROW 2
#define REDIAL_MS SECONDS(1)

struct parcel {
    struct node_id to;
    struct packet packet;
};

static bool holding;
static ARRAY(struct parcel) held;

static bool is_cut_off(const struct machine *machine)
{
    return world.now_ms < world.pods[machine->pod].parted_until_ms;
}

/* The host reaches its coordinator over loopback. */
bool network_is_parted(const struct machine *machine)
{
    const struct machine *parent = world.headquarters.parent;
    return machine != parent && (is_cut_off(machine) || (parent && is_cut_off(parent)));
}

static void lane_wake(struct packet_queue *lane)
{
    if (lane->packets.count > 0 && !lane->arrival.armed) {
        timer_arm(&lane->arrival, lane->packets.items[0].due_ms);
    }
}

static void lane_put(struct packet_queue *lane, struct packet packet)
{
    packet.due_ms = world.now_ms + world_draw(1, MAX(world.scenario->delay_ms, 1));
    ARRAY_PUSH(lane->packets, packet);
    lane_wake(lane);
}

static void lane_send(struct packet_queue *lane, struct packet packet)
{
    if (lane->losses < LOSSES_IN_A_ROW && world_chance(world.scenario->loss_percent)) {
        lane->losses++;
        free(packet.bytes);
        return;
    }
    lane->losses = 0;
    if (world_chance(world.scenario->duplicate_percent)) {
        lane_put(lane,
                 (struct packet){.bytes = memcpy(alloc(packet.size), packet.bytes, packet.size),
                                 .size = packet.size});
    }
    lane_put(lane, packet);
}

static struct packet lane_take(struct packet_queue *lane)
{
    struct packet packet = lane->packets.items[0];
    memmove(lane->packets.items, lane->packets.items + 1, --lane->packets.count * sizeof packet);
    lane_wake(lane);
    return packet;
}

/* Drops the messages from some point on. News is the receiver's own, and stays. */
static void lane_cut(struct packet_queue *lane, size_t spared)
{
    size_t kept = 0;
    for (size_t i = 0; i < lane->packets.count; i++) {
        if (i < spared || !lane->packets.items[i].bytes) {
            lane->packets.items[kept++] = lane->packets.items[i];
        } else {
            free(lane->packets.items[i].bytes);
        }
    }
    lane->packets.count = kept;
    timer_disarm(&lane->arrival);
    lane_wake(lane);
}

static void tell_message(const char *from, const char *to, const Wire__Message *message)
{
    if (world.detail < DETAIL_MESSAGES) {
        return;
    }
    const char *kind =
        protobuf_c_message_descriptor_get_field(&wire__message__descriptor, message->body_case)
            ->name;
    world_tell(DETAIL_MESSAGES, "    %s > %s: %s", from, to, kind);
    for (size_t i = 0;
         message->body_case == WIRE__MESSAGE__BODY_ORDERS && i < message->orders->n_orders; i++) {
        const Wire__Order *order = message->orders->orders[i];
        world_tell(DETAIL_MESSAGES, "      %s.%d: signal %d", order->instance,
                   (int)order->attempt_id, order->signal);
    }
    for (size_t i = 0;
         message->body_case == WIRE__MESSAGE__BODY_EVENTS && i < message->events->n_events; i++) {
        const Wire__Event *event = message->events->events[i];
        world_tell(
            DETAIL_MESSAGES, "      #%d %s %s.%d", (int)(message->events->first + i),
            protobuf_c_enum_descriptor_get_value(&wire__event__kind__descriptor, (int)event->kind)
                ->name,
            event->instance, (int)event->attempt_id);
    }
}

/* Takes the letter. Returns whether it counts as a sign of life, which a stale one does not. */
static bool deliver(const struct channel *channel, const struct machine *machine, bool upward,
                    struct packet packet)
{
    Wire__Message *message = message_decode(packet.bytes, packet.size);
    free(packet.bytes);
    if (!message) {
        world_fail("wire: a message %s %s is not valid", upward ? "from" : "to", machine->name);
        return false;
    }
    tell_message(upward ? machine->name : "coordinator", upward ? "coordinator" : machine->name,
                 message);
    channel->owner.on_message(channel->owner.data, upward ? &machine->config.id : NULL, message);
    bool counts =
        message->epoch == *channel->owner.epoch || message->body_case == WIRE__MESSAGE__BODY_HELLO;
    wire__message__free_unpacked(message, NULL);
    return counts;
}

void network_hand_over(const struct node_id *from, const uint8_t *bytes, size_t size)
{
    const struct channel_owner *owner = &world.headquarters.channel.owner;
    Wire__Message *message = message_decode(bytes, size);
    if (message) {
        owner->on_message(owner->data, from, message);
        wire__message__free_unpacked(message, NULL);
    } else {
        owner->on_channel_event(owner->data, CHANNEL_MALFORMED);
    }
}

TIMER_CALLBACK(on_upward)
{
    struct machine *machine = data;
    if (machine->connected && !network_is_parted(machine) && headquarters_is_up() &&
        deliver(&world.headquarters.channel, machine, true, lane_take(&machine->upward))) {
        machine->heard_ms = world.headquarters.self->job->now_ms;
    }
}

TIMER_CALLBACK(on_downward)
{
    struct machine *machine = data;
    if (machine->downward.packets.items[0].bytes && network_is_parted(machine)) {
        return;
    }
    struct packet packet = lane_take(&machine->downward);
    if (packet.bytes) {
        deliver(&machine->channel, machine, false, packet);
    } else {
        world_tell(DETAIL_MESSAGES, "    %s is %s", machine->name,
                   packet.news == CHANNEL_CONNECTED ? "connected" : "disconnected");
        machine->channel.owner.on_channel_event(machine->channel.owner.data, packet.news);
    }
    machine_settle(machine);
}

void network_plug(struct machine *machine)
{
    timer_set(&machine->upward.arrival, &world.headquarters.loop, on_upward, machine);
    timer_set(&machine->downward.arrival, &machine->loop, on_downward, machine);
}

void network_unplug(struct machine *machine, bool gently)
{
    lane_cut(&machine->upward, gently && !network_is_parted(machine) ? SIZE_MAX : 0);
    lane_cut(&machine->downward, 0);
    machine->downward.packets.count = 0;
    timer_disarm(&machine->downward.arrival);
}

/* What the agent sends before it has noticed waits for the next connection, as in ZeroMQ. */
void network_break(struct machine *machine, bool gently)
{
    if (!machine->connected) {
        return;
    }
    machine->connected = false;
    machine->redial_ms = world.now_ms + world_draw(1, REDIAL_MS);
    lane_cut(&machine->upward, 0);
    size_t arrived = gently ? SIZE_MAX : world_draw(0, machine->downward.packets.count);
    lane_cut(&machine->downward, network_is_parted(machine) ? 0 : arrived);
    if (machine->up) {
        lane_put(&machine->downward, (struct packet){.news = CHANNEL_BROKEN});
    }
}

static uint64_t parted_for(const struct machine *machine)
{
    const struct machine *cause = is_cut_off(machine) ? machine : world.headquarters.parent;
    return world.now_ms - world.pods[cause->pod].parted_ms;
}

void network_tend(struct machine *machine)
{
    if (network_is_parted(machine)) {
        if (parted_for(machine) >= UNACKNOWLEDGED_MS) {
            network_break(machine, false);
        }
        return;
    }
    if (machine->up && !machine->connected && world.now_ms >= machine->redial_ms &&
        headquarters_is_up() && !loop_is_paused(&world.headquarters.loop)) {
        machine->connected = true;
        lane_put(&machine->downward, (struct packet){.news = CHANNEL_CONNECTED});
    }
    if (machine->connected) {
        lane_wake(&machine->upward);
    }
    lane_wake(&machine->downward);
}

void network_free(struct machine *machine)
{
    network_unplug(machine, false);
    free(machine->upward.packets.items);
    free(machine->downward.packets.items);
}

struct channel *channel_serve(const struct channel_owner *owner, int listener)
{
    (void)listener;
    world.headquarters.self = owner->data;
    world.headquarters.channel.owner = *owner;
    check_resumption(world.headquarters.self->job);
    return &world.headquarters.channel;
}

static struct machine *machine_of(const struct node_id *id)
{
    ARRAY_EACH (machine, world.machines) {
        if (memcmp(id, &(*machine)->config.id, sizeof *id) == 0) {
            return *machine;
        }
    }
    return NULL;
}

struct channel *channel_connect(const struct channel_owner *owner, const struct address *address,
                                const struct node_id *id)
{
    (void)address;
    machine_of(id)->channel.owner = *owner;
    return &machine_of(id)->channel;
}

const char *channel_sender(const struct channel *channel)
{
    (void)channel;
    return "192.0.2.1";
}

static void post(const struct parcel *parcel)
{
    struct machine *machine = machine_of(&parcel->to);
    if (machine && machine->up && machine->connected && headquarters_is_up()) {
        lane_send(&machine->downward, parcel->packet);
    } else {
        free(parcel->packet.bytes);
    }
}

void channel_send(struct channel *channel, const struct node_id *to, Wire__Message *message)
{
    message->version = WIRE_VERSION;
    message->epoch = channel->owner.epoch ? *channel->owner.epoch : 0;
    struct packet packet = {.bytes = alloc(wire__message__get_packed_size(message))};
    packet.size = wire__message__pack(message, packet.bytes);
    if (!to) {
        struct machine *machine = (void *)((char *)channel - offsetof(struct machine, channel));
        lane_send(&machine->upward, packet);
    } else if (holding) {
        ARRAY_PUSH(held, (struct parcel){*to, packet});
    } else {
        post(&(struct parcel){*to, packet});
    }
}

void channel_send_empty(struct channel *channel, const struct node_id *to,
                        Wire__Message__BodyCase body)
{
    Wire__Message *message = WIRE_MESSAGE(PING, ping, &(Wire__Empty)WIRE__EMPTY__INIT);
    message->body_case = body;
    channel_send(channel, to, message);
}

void channel_hold(struct channel *channel)
{
    (void)channel;
    holding = true;
}

void channel_release(struct channel *channel)
{
    (void)channel;
    ARRAY_EACH (parcel, held) {
        post(parcel);
    }
    free(held.items);
    held.items = NULL;
    held.count = 0;
    holding = false;
}

void channel_free(struct channel *channel, int linger_ms)
{
    (void)linger_ms;
    if (channel == &world.headquarters.channel) {
        channel_release(channel);
    }
}
