/* Deals a scenario's blows. */
#include <signal.h>

#include "agent/shutdown.h"
#include "wire/message.h"
#include "world.h"

static struct machine *living(const struct simulated_pod *pod)
{
    return pod->machine && pod->machine->up ? pod->machine : NULL;
}

TIMER_CALLBACK(on_sigterm)
{
    struct machine *machine = living(data);
    if (machine) {
        shutdown_on_signal(&machine->agent, SIGTERM);
        machine_settle(machine);
    }
}

static void terminate(struct simulated_pod *pod, uint64_t in_ms)
{
    if (living(pod)) {
        timer_disarm(&pod->signal);
        timer_set(&pod->signal, &pod->machine->loop, on_sigterm, pod);
        timer_arm(&pod->signal, world.now_ms + in_ms);
    }
}

static void pause_loop(struct event_base *loop, uint64_t for_ms)
{
    loop->paused_until_ms = MAX(loop->paused_until_ms, world.now_ms + for_ms);
}

static void strike_pod(const struct blow *blow)
{
    struct simulated_pod *pod = &world.pods[blow->target];
    struct machine *machine = living(pod);
    if (!machine) {
        return;
    }
    world_tell(DETAIL_STORY, "%s: %s", blow_name(blow->kind), machine->name);
    bool ends = blow->kind == BLOW_NODE_DIES || blow->kind == BLOW_EVICTION;
    pod->rebirth_ms = ends ? blow->for_ms : pod->rebirth_ms;
    /* A host that is cut off loses every other node, one after another. */
    bool parts_all = blow->kind == BLOW_PARTITION && machine->config.start_coordinator;
    world.ledger.harms += parts_all ? world.scenario->nodes : 1;
    if (blow->kind == BLOW_NODE_DIES) {
        launcher_lose_node(machine);
        machine_end(machine, false);
    } else if (blow->kind == BLOW_EVICTION) {
        terminate(pod, 0);
    } else if (blow->kind == BLOW_PARTITION) {
        pod->parted_ms = world.now_ms < pod->parted_until_ms ? pod->parted_ms : world.now_ms;
        pod->parted_until_ms = MAX(pod->parted_until_ms, world.now_ms + blow->for_ms);
    } else if (blow->kind == BLOW_AGENT_PAUSES) {
        pause_loop(&machine->loop, blow->for_ms);
    } else {
        world.ledger.harms--;
        network_break(machine, false);
    }
}

static void strike_coordinator(const struct blow *blow)
{
    struct headquarters *headquarters = &world.headquarters;
    if (blow->kind == BLOW_JOURNAL_FAILS) {
        world_tell(DETAIL_STORY, "%s", blow_name(blow->kind));
        headquarters->journal_fails_until_ms = world.now_ms + blow->for_ms;
    } else if (blow->kind == BLOW_COORDINATOR_PAUSES) {
        world_tell(DETAIL_STORY, "%s", blow_name(blow->kind));
        pause_loop(&headquarters->loop, blow->for_ms);
    } else if (blow->kind == BLOW_COORDINATOR_DIES) {
        headquarters->outage_ms = blow->for_ms;
        headquarters_kill();
    } else {
        headquarters->outage_ms = blow->for_ms;
        headquarters->doom = blow->kind;
    }
}

static void signal_all(const struct blow *blow)
{
    world_tell(DETAIL_STORY, "%s", blow_name(blow->kind));
    world.stopping = true;
    for (int i = 0; i < PODS_MAX; i++) {
        world.ledger.harms += living(&world.pods[i]) != NULL;
        terminate(&world.pods[i], (uint64_t)i * blow->for_ms);
    }
    if (world.scenario->hosted && !living(&world.pods[0])) {
        world_end_soon();
    }
}

static void request_restart(const struct blow *blow)
{
    if (!headquarters_is_up() || loop_is_paused(&world.headquarters.loop)) {
        return;
    }
    world_tell(DETAIL_STORY, "%s", blow_name(blow->kind));
    world.ledger.requests++;
    Wire__Query query = WIRE__QUERY__INIT;
    query.kind = WIRE__QUERY__KIND__RESTART;
    Wire__Message *message = WIRE_MESSAGE(QUERY, query, &query);
    message->version = WIRE_VERSION;
    uint8_t bytes[32];
    network_hand_over(&(struct node_id){{'q'}}, bytes, wire__message__pack(message, bytes));
}

static void deliver_stale_message(const struct blow *blow)
{
    struct machine *machine = world.pods[blow->target].machine;
    bool upward = blow->kind == BLOW_STALE_BYE;
    Wire__Finish finish = WIRE__FINISH__INIT;
    finish.exit_code = 1;
    Wire__Message *message = upward ? WIRE_MESSAGE(BYE, bye, &(Wire__Empty)WIRE__EMPTY__INIT)
                                    : WIRE_MESSAGE(FINISH, finish, &finish);
    message->version = WIRE_VERSION;
    message->epoch = world.headquarters.self->epoch - 1;
    world_tell(DETAIL_STORY, "%s: %s", blow_name(blow->kind), machine->name);
    const struct channel_owner *receiver =
        upward ? &world.headquarters.channel.owner : &machine->channel.owner;
    receiver->on_message(receiver->data, upward ? &machine->config.id : NULL, message);
    machine_settle(machine);
}

TIMER_CALLBACK(on_blow)
{
    const struct blow *blow = data;
    if (world.end_ms != NEVER) {
        return;
    }
    if (blow->kind == BLOW_CLOCK_SET_BACK) {
        world_tell(DETAIL_STORY, "%s", blow_name(blow->kind));
        world.wall_lag_ms += blow->for_ms;
    } else if (blow->kind >= BLOW_STALE_FINISH) {
        deliver_stale_message(blow);
    } else if (blow->kind == BLOW_ALL_SIGNALLED) {
        signal_all(blow);
    } else if (blow->kind == BLOW_RESTART_REQUESTED) {
        request_restart(blow);
    } else if (blow->kind >= BLOW_COORDINATOR_PAUSES) {
        strike_coordinator(blow);
    } else if (blow->kind >= BLOW_NODE_DIES) {
        strike_pod(blow);
    } else if ((world.scenario->preload ? launcher_strike : training_strike)(blow->target,
                                                                             blow->kind)) {
        world_tell(DETAIL_STORY, "%s: rank %d", blow_name(blow->kind), blow->target);
        world.ledger.harms++;
    }
}

uint64_t faults_schedule(void)
{
    uint64_t quiet_ms = 0;
    for (int i = 0; i < BLOWS_MAX && world.scenario->blows[i].kind; i++) {
        const struct blow *blow = &world.scenario->blows[i];
        timer_set(&world.blows[i], &world.nature, on_blow, (void *)blow);
        timer_arm(&world.blows[i], blow->at_ms);
        quiet_ms = MAX(quiet_ms, blow->at_ms + blow->for_ms);
    }
    return quiet_ms;
}
