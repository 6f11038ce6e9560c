/* The job's processes, and stand-ins for the agent's parts that start, watch and stop them.
 * A Sync job steps when all its instances have met; an Async worker needs only the servers. */
#include <signal.h>

#include "agent/launch/launch.h"
#include "agent/launch/variables.h"
#include "agent/ranks/sample.h"
#include "agent/stop/stop.h"
#include "agent/teardown.h"
#include "world.h"

#define LAUNCH_MS 300
#define DYING_MS 200
#define VICTIM_MS SECONDS(3)

#define CAUSE(name, VERDICT, BLAME, kind)                                                          \
    {                                                                                              \
        .found = true, .verdict = VERDICT_##VERDICT, .blame = BLAME_##BLAME, .rank = -1,           \
        .category = #kind, .fingerprint = #name, .error = #name                                    \
    }

const struct diagnosis training_causes[] = {
    [BLOW_NONE] = {.rank = -1},
    [BLOW_CRASH] = CAUSE(crash, RETRY, ROOT, storage),
    [BLOW_HARDWARE] = CAUSE(ECC, RETRY, ROOT, gpu_hardware),
    [BLOW_GPU_LOST] = CAUSE(Xid79, RETRY, ROOT, gpu_hardware),
    [BLOW_BUG] = CAUSE(bug, FATAL, ROOT, user_code),
};
const struct diagnosis training_peer_lost = CAUSE(victim, RETRY, VICTIM, network);

static int next_meeting;

bool life_is_live(const struct life *life)
{
    return world.now_ms < life->exit_ms;
}

static void life_exit(struct life *life, uint64_t in_ms, int exit_code,
                      const struct diagnosis *cause)
{
    if (world.now_ms + in_ms < life->exit_ms) {
        life->exit_ms = world.now_ms + in_ms;
        life->gone_ms = life->exit_ms + world_draw(0, DYING_MS);
        life->exit_code = exit_code;
        life->cause = cause ? cause : &training_causes[BLOW_NONE];
    }
}

static bool works(const struct life *life)
{
    return world.now_ms >= life->start_ms && life->exit_ms == NEVER && !life->hung &&
           !life->attempt->stopping;
}

static bool is_needed(enum duty duty)
{
    return duty == DUTY_SERVE || (duty == DUTY_TRAIN && world.options.rules.mode == MODE_SYNC);
}

/* In an Async job a partition cuts only the agents off, since a worker that waits for its
 * server is a hang of its own. */
static bool can_step(const struct life *life)
{
    const struct topology *topology = &world.options.topology;
    bool sync = world.options.rules.mode == MODE_SYNC;
    int missing = topology_count_duty(topology, DUTY_SERVE) +
                  (sync ? topology_count_duty(topology, DUTY_TRAIN) : 0);
    ARRAY_EACH (peer, world.lives) {
        bool apart = peer->machine != life->machine && sync &&
                     world.now_ms < MAX(world.pods[peer->machine->pod].parted_until_ms,
                                        world.pods[life->machine->pod].parted_until_ms);
        missing -= peer->meeting == life->meeting && works(peer) && !apart &&
                   is_needed(peer->attempt->role->duty);
    }
    return missing <= 0;
}

static void mourn(struct life *dead)
{
    dead->mourned = true;
    bool finished = dead->exit_code == 0 && !dead->attempt->stopping;
    if (finished || !world.scenario->victims || !is_needed(dead->attempt->role->duty)) {
        return;
    }
    ARRAY_EACH (peer, world.lives) {
        if (peer->meeting == dead->meeting && peer->steps > 0 && works(peer)) {
            life_exit(peer, world_draw(1, world_chance(80) ? DYING_MS : VICTIM_MS), 1,
                      &training_peer_lost);
        }
    }
}

void training_pulse(void)
{
    uint64_t stepping = 0;
    ARRAY_EACH (life, world.lives) {
        if (!life_is_live(life) && !life->mourned) {
            mourn(life);
        }
        bool steps = works(life) && life->attempt->role->duty == DUTY_TRAIN && can_step(life);
        stepping |= (uint64_t)steps << (life - world.lives.items);
    }
    bool sync = world.options.rules.mode == MODE_SYNC;
    world.checkpoints[0] += sync && stepping ? TICK_MS : 0;
    ARRAY_EACH (life, world.lives) {
        if (stepping >> (life - world.lives.items) & 1) {
            life->steps++;
            world.checkpoints[life->rank] += sync ? 0 : TICK_MS;
            if (world.checkpoints[sync ? 0 : life->rank] >= world.scenario->training_ms) {
                life_exit(life, world_draw(1, DYING_MS), 0, NULL);
            }
        }
    }
}

bool training_strike(int rank, enum blow_kind kind)
{
    for (size_t i = world.lives.count; i-- > 0;) {
        struct life *life = &world.lives.items[i];
        if (life->rank != rank || !works(life)) {
            continue;
        }
        if (kind == BLOW_GPU_LOST) {
            life->machine->broken = life->hung = life->gpu_lost = true;
            return true;
        }
        if (kind != BLOW_HANG) {
            life_exit(life, 0, 1, &training_causes[kind]);
            return true;
        }
        life->hung = life->attempt->role->duty == DUTY_TRAIN;
        return life->hung;
    }
    return false;
}

static void life_remove(struct life *life)
{
    if (!life->mourned) {
        mourn(life);
    }
    world.lives.count--;
    memmove(life, life + 1, (size_t)(world.lives.items + world.lives.count - life) * sizeof *life);
}

void training_abandon(const struct machine *machine)
{
    for (size_t i = world.lives.count; i-- > 0;) {
        if (world.lives.items[i].machine == machine) {
            life_exit(&world.lives.items[i], 0, 128 + SIGKILL, NULL);
            life_remove(&world.lives.items[i]);
        }
    }
}

static void read_page(struct life *life)
{
    struct attempt *attempt = life->attempt;
    if (life->steps > 0 && !life->attached) {
        life->attached = attempt->progress.notable = true;
        attempt_post(attempt, WIRE_EVENT(RANK_ATTACHED, .rank = life->rank, .pid = 2), NULL);
    }
    if (life->steps > attempt->progress.steps) {
        attempt->progress.steps = life->steps;
        progress_mark(attempt, SIGNAL_STEPS);
    }
}

static void tell_exit(const struct life *life)
{
    struct attempt *attempt = life->attempt;
    const struct diagnosis *cause = attempt->stopping ? &training_causes[BLOW_NONE] : life->cause;
    world_tell(DETAIL_PROCESSES, "  %s.%d exits with %d %s", attempt->instance, (int)attempt->id,
               life->exit_code, cause->error);
    attempt->exit_code = life->exit_code;
    sample_post(attempt);
    if (life->attached) {
        attempt_post(attempt,
                     WIRE_EVENT(RANK_ENDED, .rank = life->rank, .exit_code = life->exit_code),
                     cause);
    }
    attempt_post(attempt, WIRE_EVENT(EXITED, .exit_code = life->exit_code), cause);
}

/* Returns whether it is gone. */
static bool observe(struct life *life)
{
    struct attempt *attempt = life->attempt;
    if (!attempt->pid && world.now_ms >= MIN(life->start_ms, life->exit_ms)) {
        attempt->pid = 2;
        attempt_post(attempt, WIRE_EVENT(STARTED, .pid = attempt->pid), NULL);
    }
    read_page(life);
    if (life->gpu_lost && attempt->pid && !attempt->stopping) {
        life->gpu_lost = false;
        attempt_post(attempt, WIRE_EVENT(FAULTED, .rank = -1), &training_causes[BLOW_GPU_LOST]);
    }
    if (attempt->stopping && agent_now(attempt->agent) >= attempt->kill_ms) {
        stop_attempt(attempt, SIGKILL, 0, NULL);
    }
    if (!life_is_live(life) && attempt->exit_code < 0) {
        tell_exit(life);
        if (!life->mourned) {
            mourn(life);
        }
        attempt->stopping = attempt->killing = true;
    }
    return world.now_ms >= life->gone_ms;
}

void training_observe(struct machine *machine)
{
    for (size_t i = 0; i < world.lives.count; i++) {
        struct life *life = &world.lives.items[i];
        if (life->machine == machine && observe(life)) {
            attempt_declare_gone(life->attempt);
            life_remove(life);
            i--;
        }
    }
}

struct environment variables_build(const struct variables_order *order)
{
    next_meeting = order->addresses->master.port;
    return (struct environment){0};
}

void attempt_launch(struct attempt *attempt, struct attempt *earlier)
{
    if (earlier) {
        attempt_free(earlier);
    }
    struct life life = {.machine = attempt->agent->config->data,
                        .attempt = attempt,
                        .rank = attempt->default_rank,
                        .meeting = next_meeting,
                        .start_ms = world.now_ms + world_draw(1, LAUNCH_MS),
                        .exit_ms = NEVER,
                        .gone_ms = NEVER};
    world_tell(DETAIL_STORY, "%s starts %s.%d", life.machine->name, attempt->instance,
               (int)attempt->id);
    check_start(&life);
    if (life.machine->broken) {
        life.hung = life.gpu_lost = true;
        world.ledger.harms++;
        world.quiet_ms = MAX(world.quiet_ms, world.now_ms);
    }
    ARRAY_PUSH(world.lives, life);
}

void stop_attempt(struct attempt *attempt, int signal, uint64_t grace_ms, const char *reason)
{
    (void)reason;
    if (attempt->origin == ORIGIN_EXTERNAL) {
        launcher_kill(attempt);
    }
    ARRAY_EACH (life, world.lives) {
        if (life->attempt != attempt || attempt->killing) {
            continue;
        }
        uint64_t kill_ms = agent_now(attempt->agent) + grace_ms;
        attempt->kill_ms = attempt->stopping ? MIN(attempt->kill_ms, kill_ms) : kill_ms;
        attempt->killing = signal == SIGKILL;
        if (signal == SIGKILL || !world.scenario->saves) {
            life_exit(life, world_draw(1, DYING_MS), 128 + signal, NULL);
        } else if (!attempt->stopping && !life->hung) {
            life_exit(life, world_draw(1, 1 + grace_ms * 3 / 2), 0, NULL);
        }
        attempt->stopping = true;
    }
}
