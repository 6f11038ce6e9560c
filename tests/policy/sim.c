#include "sim.h"

#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/values.h"
#include "coordinator/report.h"

#define START_MS 1000000
#define BEAT_MS 100

#define ERROR(name, VERDICT, BLAME, is_found)                                                      \
    const struct diagnosis name = {.found = (is_found),                                            \
                                   .verdict = VERDICT_##VERDICT,                                   \
                                   .blame = BLAME_##BLAME,                                         \
                                   .rank = -1,                                                     \
                                   .category = #name,                                              \
                                   .fingerprint = {#name[0], #name[1], #name[2]},                  \
                                   .error = #name}
ERROR(ECC, RETRY, ROOT, true);
ERROR(NVLINK, RETRY, ROOT, true);
ERROR(BUG, FATAL, ROOT, true);
ERROR(SEGV, UNKNOWN, ROOT, false);
ERROR(ABORT, UNKNOWN, ROOT, false);
ERROR(KILLED, RETRY, UNKNOWN, false);
ERROR(PEER_LOST, RETRY, VICTIM, true);

struct actor {
    struct conduct conduct;
    bool fresh;
    uint64_t steps;
    uint64_t progress_ms;
    uint64_t step_ms;
    uint64_t computing_ms;
    uint64_t gone_ms;
};

struct sim {
    struct options options;
    struct job *job;
    struct actor actors[16];
    struct node *node; /* it hosts the coordinator, and so is never silent */
    uint64_t tokens;
    bool deaf;
    bool processes;
    bool exited;
    const char *culprit;
    const char *place;
    bool own_doing;
    enum stall stall;
    FILE *trace;
    char *text;
    size_t size;
    size_t taken;
};

static struct actor *actor_of(struct sim *sim, const struct instance *instance)
{
    size_t i = 0;
    while (sim->job->instances.items[i] != instance) {
        i++;
    }
    return &sim->actors[i];
}

static struct instance *named(struct sim *sim, const char *name)
{
    struct instance *instance = job_find(sim->job, name);
    cr_assert_not_null(instance, "no instance %s", name);
    return instance;
}

static FILE *line(struct sim *sim)
{
    fprintf(sim->trace, "%.1f ", (double)(sim->job->now_ms - START_MS) / 1000);
    return sim->trace;
}

static void send_sample(struct sim *sim, struct instance *instance)
{
    struct actor *actor = actor_of(sim, instance);
    uint64_t now_ms = sim->job->now_ms;
    ARRAY_EACH (rank, instance->ranks) {
        job_rank_sampled(instance, rank->number,
                         &(struct rank){.step = actor->steps,
                                        .steps = actor->steps,
                                        .step_us = 100000,
                                        .outside_us = actor->conduct.outside_us});
    }
    job_instance_sampled(
        sim->job, instance,
        &(struct sample){.fresh = actor->fresh,
                         .idle_ms = now_ms - actor->conduct.latency_ms - actor->progress_ms,
                         .step_idle_ms = now_ms - actor->step_ms,
                         .computing_idle_ms = now_ms - actor->computing_ms,
                         .steps = actor->steps,
                         .interval_ms = actor->conduct.interval_ms,
                         .section_ms = actor->conduct.section_ms,
                         .serving = actor->conduct.serving,
                         .finished = actor->conduct.finished});
    actor->fresh = false;
}

static void begin_actor(struct sim *sim, const struct instance *instance)
{
    uint64_t now_ms = sim->job->now_ms;
    *actor_of(sim, instance) =
        (struct actor){.progress_ms = now_ms, .step_ms = now_ms, .gone_ms = NEVER};
}

static struct finding *find(struct sim *sim)
{
    struct finding *finding = alloc(sizeof *finding);
    *finding = (struct finding){.summary = alloc_copy(""),
                                .details = alloc_copy(""),
                                .own_doing = sim->own_doing,
                                .stall = sim->stall};
    if (sim->culprit) {
        struct culprit culprit = {.rank = -1};
        TEXT_COPY(culprit.instance, sim->culprit);
        ARRAY_PUSH(finding->culprits, culprit);
        TEXT_COPY(finding->fingerprint, sim->place);
    }
    return finding;
}

static void trace_incident(struct sim *sim, const struct incident *incident)
{
    static const char *const remedies[] = {"none", "restart_job", "restart_instance", "fail_job"};
    fprintf(line(sim), "%s", incident_kind_name(incident->kind));
    ARRAY_EACH (culprit, incident->culprits) {
        fprintf(sim->trace, " %s", culprit->instance);
        if (culprit->rank >= 0) {
            fprintf(sim->trace, "/%d", culprit->rank);
        }
    }
    fprintf(sim->trace, ": %s\n", remedies[incident->remedy]);
}

static void end_processes(struct sim *sim, struct instance *instance)
{
    actor_of(sim, instance)->gone_ms = NEVER;
    if (sim->job->supervised) {
        job_instance_exited(sim->job, instance, 128 + SIGTERM, &KILLED);
        job_instance_gone(sim->job, instance);
    } else {
        job_rank_ended(sim->job, instance, instance->ranks.items[0].number, -1, &KILLED);
    }
}

static void obey_stop(struct sim *sim, const struct action *action)
{
    struct actor *actor = actor_of(sim, action->instance);
    if (sim->processes) {
        fprintf(line(sim), "stop %s %s %g\n", action->instance->name, sigabbrev_np(action->signal),
                (double)action->grace_ms / 1000);
    }
    uint64_t dying_ms = actor->conduct.dying_ms;
    actor->conduct.stepping = false;
    if (!actor->conduct.unkillable) {
        actor->gone_ms =
            sim->job->now_ms + (dying_ms < action->grace_ms ? dying_ms : action->grace_ms);
    }
}

static void obey(struct sim *sim, struct action action)
{
    static const char *const statuses[] = {
        [JOB_SUCCEEDED] = "Succeeded", [JOB_FAILED] = "Failed", [JOB_STOPPED] = "Stopped"};
    struct job *job = sim->job;
    switch (action.kind) {
    case ACTION_START:
        if (sim->processes) {
            fprintf(line(sim), "start %s #%d\n", action.instance->name, (int)action.id);
        }
        begin_actor(sim, action.instance);
        if (!sim->deaf) {
            job_instance_started(job, action.instance, 100);
        }
        break;
    case ACTION_STOP:
        obey_stop(sim, &action);
        break;
    case ACTION_SAMPLE:
        if (!sim->deaf) {
            ARRAY_EACH (instance, job->instances) {
                send_sample(sim, *instance);
            }
            job_sampled(job, action.id);
        }
        break;
    case ACTION_COLLECT:
        if (!sim->deaf) {
            job_examined(job, action.id, find(sim));
        }
        break;
    case ACTION_INCIDENT:
        trace_incident(sim, &job->incidents.items[action.id]);
        break;
    case ACTION_NOTICE:
        fprintf(line(sim), "%.*s\n", (int)strcspn(action.text, ",;"), action.text);
        break;
    case ACTION_PING:
    case ACTION_CHECK:
    case ACTION_DISMISS:
        break;
    case ACTION_FINISH:
        fprintf(line(sim), "%s %d\n", statuses[job->status], job->exit_code);
        break;
    }
}

/* Until nothing more happens at this instant. */
static void settle(struct sim *sim)
{
    struct job *job = sim->job;
    for (bool busy = true; busy;) {
        job_tick(job, job->now_ms);
        for (size_t i = 0; i < job->actions.count; i++) {
            obey(sim, job->actions.items[i]);
        }
        busy = job->actions.count > 0;
        job_clear_actions(job);
        ARRAY_EACH (instance, job->instances) {
            if (job->actions.count == 0 && actor_of(sim, *instance)->gone_ms <= job->now_ms) {
                end_processes(sim, *instance);
                busy = true;
            }
        }
    }
    if (!job->supervised && job_is_done(job) && !sim->exited) {
        sim->exited = true;
        fputs("exit\n", line(sim));
    }
    cr_assert(job_is_done(job) || job_deadline(job) > job->now_ms, "the coordinator would spin");
}

struct sim *sim_start_preload(const char *flags)
{
    struct sim *sim = alloc(sizeof *sim);
    cr_assert(options_parse(&sim->options, COMMAND_RUN, (char *[]){NULL}, flags), "%s",
              sim->options.error);
    sim->job = job_new(&sim->options.rules, NULL);
    sim->stall = STALL_CERTAIN;
    sim->trace = open_memstream(&sim->text, &sim->size);
    job_tick(sim->job, START_MS);
    return sim;
}

static void join(struct sim *sim, const struct topology *topology)
{
    char *reason;
    sim->node = job_join(
        sim->job,
        &(struct applicant){
            .name = "node-a", .logs = "", .job_id = "", .topology = topology, .hosts = true},
        &reason);
    cr_assert_not_null(sim->node, "%s", reason);
}

struct sim *sim_start(const char *roles_text, const char *flags)
{
    struct sim *sim = sim_start_preload(flags);
    struct words words = {0};
    split_words(roles_text, &words);
    struct topology *topology = &sim->options.topology;
    topology->nodes = 1;
    ARRAY_EACH (word, words) {
        char *count = *word;
        const char *role = strsep(&count, "=");
        ARRAY_PUSH(topology->roles, (struct topology_role){.count = (int)strtol(count, NULL, 10)});
        TEXT_COPY(topology->roles.items[topology->roles.count - 1].name, role);
    }
    words_free(&words);
    join(sim, topology);
    settle(sim);
    return sim;
}

void sim_free(struct sim *sim)
{
    job_free(sim->job);
    options_free(&sim->options);
    fclose(sim->trace);
    free(sim->text);
    free(sim);
}

struct job *sim_job(struct sim *sim)
{
    return sim->job;
}

static void act(struct sim *sim, struct instance *instance, struct conduct conduct)
{
    struct actor *actor = actor_of(sim, instance);
    uint64_t now_ms = sim->job->now_ms;
    actor->steps += conduct.stepping;
    actor->step_ms = conduct.stepping || conduct.communicating ? now_ms : actor->step_ms;
    actor->computing_ms = conduct.computing ? now_ms : actor->computing_ms;
    if (conduct.stepping || conduct.communicating || conduct.printing) {
        actor->progress_ms = now_ms;
        actor->fresh = true;
    }
    if (!actor->conduct.mute && !sim->deaf) {
        send_sample(sim, instance);
    }
}

/* The policy is woken only by heartbeats and at its own deadline, as it is in life. */
void sim_run_for(struct sim *sim, uint64_t duration_ms)
{
    struct job *job = sim->job;
    for (uint64_t end_ms = job->now_ms + duration_ms; job->now_ms < end_ms;) {
        uint64_t beat_ms = (job->now_ms / BEAT_MS + 1) * BEAT_MS;
        uint64_t due_ms = job_is_done(job) ? NEVER : job_deadline(job);
        job_tick(job, due_ms < beat_ms ? due_ms : beat_ms);
        ARRAY_EACH (instance, job->instances) {
            if (job->now_ms == beat_ms) {
                act(sim, *instance, actor_of(sim, *instance)->conduct);
            }
        }
        settle(sim);
    }
}

static bool matches(const struct instance *instance, const char *name)
{
    return strcmp(name, "*") == 0 || strcmp(name, instance->name) == 0;
}

void sim_behave(struct sim *sim, const char *name, struct conduct conduct)
{
    ARRAY_EACH (instance, sim->job->instances) {
        if (matches(*instance, name)) {
            actor_of(sim, *instance)->conduct = conduct;
            act(sim, *instance, (struct conduct){0});
        }
    }
    settle(sim);
}

void sim_step(struct sim *sim, const char *name)
{
    ARRAY_EACH (instance, sim->job->instances) {
        if (matches(*instance, name)) {
            act(sim, *instance, (struct conduct){.stepping = true});
        }
    }
    settle(sim);
}

void sim_exit(struct sim *sim, const char *name, int exit_code, const struct diagnosis *error)
{
    struct instance *instance = named(sim, name);
    if (sim->job->supervised) {
        job_instance_exited(sim->job, instance, exit_code, error);
        job_instance_gone(sim->job, instance);
    } else {
        job_rank_ended(sim->job, instance, instance->ranks.items[0].number, exit_code, error);
    }
    settle(sim);
    actor_of(sim, instance)->gone_ms = NEVER;
}

void sim_rank_attach(struct sim *sim, const char *name, int rank)
{
    job_rank_attached(sim->job, named(sim, name), rank, 200 + rank);
    settle(sim);
}

void sim_rank_raise(struct sim *sim, const char *name, int rank, const struct diagnosis *error)
{
    job_rank_raised(sim->job, named(sim, name), rank, error);
    settle(sim);
}

void sim_rank_end(struct sim *sim, const char *name, int rank, int exit_code,
                  const struct diagnosis *error)
{
    job_rank_ended(sim->job, named(sim, name), rank, exit_code, error);
    settle(sim);
}

enum admission sim_attach(struct sim *sim, int rank, int world_size, enum retries retries)
{
    if (!sim->node) {
        join(sim, NULL);
    }
    struct guest guest = {.role = "worker",
                          .index = rank,
                          .rank = rank,
                          .pid = 200,
                          .token = ++sim->tokens,
                          .trainers = (size_t)world_size,
                          .retries = retries,
                          .host = sim->node};
    char *reason = NULL;
    enum admission admission = job_admit(sim->job, &guest, &reason);
    if (admission == GUEST_ADMITTED) {
        char name[32];
        snprintf(name, sizeof name, "worker-%d", rank);
        begin_actor(sim, named(sim, name));
    }
    free(reason);
    settle(sim);
    return admission;
}

void sim_evidence(struct sim *sim, const char *culprit, const char *place, bool own_doing)
{
    sim->culprit = culprit;
    sim->place = place;
    sim->own_doing = own_doing;
}

void sim_stall(struct sim *sim, enum stall stall)
{
    sim->stall = stall;
}

void sim_deafen(struct sim *sim, bool deaf)
{
    sim->deaf = deaf;
}

void sim_lose_node(struct sim *sim)
{
    job_node_left(sim->job, sim->node);
    sim->node = NULL;
    settle(sim);
}

void sim_stop(struct sim *sim, int signal)
{
    job_request_stop(sim->job, signal, "asked to");
    settle(sim);
}

const char *sim_restart(struct sim *sim, const char *name)
{
    const char *why_not = job_request_restart(sim->job, name ? named(sim, name) : NULL);
    settle(sim);
    return why_not;
}

void sim_trace_processes(struct sim *sim)
{
    sim->processes = true;
}

const char *sim_take_trace(struct sim *sim)
{
    fflush(sim->trace);
    const char *news = sim->text + sim->taken;
    sim->taken = sim->size;
    return news;
}
