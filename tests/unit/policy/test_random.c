/* Events in orders that nobody thought of. A failing seed replays exactly. */
#include <signal.h>

#include "sim.h"

#define SEEDS 1000
#define EVENTS 60
#define RANKS 3
#define LIMITS                                                                                     \
    "--enable-job-hang-detection --enable-job-exit-hang-detection --job-hang-interval=8 "          \
    "--job-exit-hang-interval=4 --max-num-of-job-restart=6 --max-num-of-instance-restart=4 "       \
    "--job-restart-timeout=20 --grace-period=3 "

static const char *const flags[] = {
    LIMITS,
    LIMITS "--enable-job-restart",
    LIMITS "--enable-job-restart --fault-tolerant-policy=OnFailure",
    LIMITS "--job-execution-mode=Async --max-tolerated-failure-rate=0.5",
    LIMITS "--job-execution-mode=Async --enable-job-restart --fault-tolerant-policy=OnFailure",
};

static size_t pick(unsigned *seed, size_t count)
{
    return (size_t)rand_r(seed) / 16 % count;
}

static void befall(struct sim *sim, const struct instance *instance, unsigned *seed)
{
    static const struct diagnosis *const errors[] = {&ECC,       &KILLED, &PEER_LOST,
                                                     &PEER_LOST, &SEGV,   &BUG};
    const struct diagnosis *error = errors[pick(seed, COUNT_OF(errors))];
    int rank = instance->ranks.count ? instance->ranks.items[0].number : 0;
    switch (pick(seed, 8)) {
    case 0:
        sim_exit(sim, instance->name, 0, NULL);
        break;
    case 1:
    case 2:
        sim_exit(sim, instance->name, 1, error);
        break;
    case 3:
        sim_rank_raise(sim, instance->name, rank, error);
        break;
    case 4:
        sim_restart(sim, pick(seed, 2) ? instance->name : NULL);
        break;
    default:
        BEHAVE(sim, instance->name, .stepping = pick(seed, 2), .dying_ms = pick(seed, 2000));
    }
}

static void disturb(struct sim *sim, unsigned *seed)
{
    struct job *job = sim_job(sim);
    if (!job->supervised && (job->instances.count == 0 || pick(seed, 2))) {
        sim_attach(sim, (int)pick(seed, RANKS), RANKS, (enum retries)(*seed % 3));
        return;
    }
    const struct instance *instance = job->instances.items[pick(seed, job->instances.count)];
    if (pick(seed, 200) == 0) {
        sim_stop(sim, SIGTERM);
    } else if (instance->state == INSTANCE_RUNNING) {
        befall(sim, instance, seed);
    }
}

static void play(unsigned first_seed, bool supervised)
{
    unsigned seed = first_seed;
    const char *chosen = flags[first_seed % COUNT_OF(flags)];
    struct sim *sim =
        supervised ? sim_start("ps=1 worker=3 evaluator=1", chosen) : sim_start_preload(chosen);
    const struct job *job = sim_job(sim);
    for (int i = 0; i < EVENTS && !job_is_done(job); i++) {
        disturb(sim, &seed);
        sim_run_for(sim, 100 * pick(&seed, 4) * pick(&seed, 4));
    }
    /* Silence is a fault too, so the limits must end every job. */
    for (int i = 0; i < 100 && !job_is_done(job); i++) {
        BEHAVE(sim, "*", .stepping = false);
        sim_run_for(sim, SECONDS(10));
    }
    const char *trace = sim_take_trace(sim);
    cr_assert(job_is_done(job), "seed %u never ends:\n%s", first_seed, trace);
    cr_assert_eq(job->counts.present, 0, "seed %u leaves processes:\n%s", first_seed, trace);
    cr_assert_leq(job->restart.charged, job->rules->job_restart ? 6 : 0, "seed %u", first_seed);
    sim_free(sim);
}

Test(random, every_supervised_job_ends_within_its_limits_and_leaves_nothing)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        play(seed, true);
    }
}

Test(random, so_does_every_preload_only_job)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        play(seed, false);
    }
}
