/* Hangs: how long a job or an instance has been silent, and how long it may be. */
#include <stdio.h>

#include "base/text.h"
#include "policy/internal.h"

#define RECONSIDER_MS 100

/* The clocks of a Sync job, or of one instance of an Async job. */
struct silence {
    struct instance *subject; /* NULL for the job */
    unsigned *told;
    struct pause *pause;
    bool can_hang;
    bool stepped;
    uint64_t beats;
    uint64_t step;
    uint64_t progress_ms;
    uint64_t step_ms;
    uint64_t computing_ms;
    uint64_t finished_ms;
    uint64_t interval_ms;         /* set by the program; else 0 */
    const struct sample *section; /* the one with the longest open section */
};

uint64_t job_hang_interval(const struct job *job)
{
    const struct rules *rules = job->rules;
    if (rules->hang_interval_ms != INTERVAL_AUTO) {
        return rules->hang_interval_ms;
    }
    uint64_t least_ms = job->learned ? rules->hang_floor_ms : AUTO_CEILING_MS;
    return MAX(least_ms, AUTO_FACTOR * job->longest_gap_ms);
}

static void include(struct silence *silence, const struct instance *instance)
{
    const struct sample *sample = &instance->sample;
    bool trains = instance_trains(instance);
    if (instance->state == INSTANCE_SUCCEEDED) {
        silence->progress_ms = MAX(silence->progress_ms, instance->finished_ms);
        silence->step_ms = MAX(silence->step_ms, instance->finished_ms);
    } else if (instance->state == INSTANCE_RUNNING) {
        silence->can_hang |= trains;
        silence->interval_ms = MAX(silence->interval_ms, sample->interval_ms);
        if (sample->section_ms > (silence->section ? silence->section->section_ms : 0)) {
            silence->section = sample;
        }
    } else {
        return;
    }
    silence->stepped |= sample->steps > 0;
    silence->beats = MAX(silence->beats, instance->beats);
    silence->progress_ms = MAX(silence->progress_ms, instance->progress_ms);
    silence->step_ms = MAX(silence->step_ms, instance->step_ms);
    silence->computing_ms = MAX(silence->computing_ms, instance->computing_ms);
    if (trains) {
        silence->finished_ms = MIN(silence->finished_ms, instance->finished_ms);
    }
    ARRAY_EACH (rank, instance->ranks) {
        silence->step = MAX(silence->step, rank->step);
    }
}

static struct silence measure(struct job *job, struct instance *subject)
{
    struct silence silence = {.subject = subject,
                              .told = subject ? &subject->told : &job->told,
                              .pause = subject ? &subject->pause : &job->pause,
                              .finished_ms = NEVER};
    if (subject) {
        include(&silence, subject);
        silence.finished_ms = NEVER; /* only a Sync job has exit hangs */
        return silence;
    }
    ARRAY_EACH (instance, job->instances) {
        include(&silence, *instance);
    }
    return silence;
}

static bool is_learned(const struct job *job, const struct silence *silence)
{
    bool under_way =
        silence->stepped || (silence->beats >= AUTO_BEATS && !job->rules->startup_timeout_ms);
    return job->rules->hang_interval_ms == INTERVAL_AUTO && under_way && !silence->interval_ms &&
           !silence->section;
}

static uint64_t allowance(const struct job *job, const struct silence *silence)
{
    const struct rules *rules = job->rules;
    if (silence->section) {
        return silence->section->section_ms;
    }
    if (!silence->stepped && rules->startup_timeout_ms) {
        return rules->startup_timeout_ms;
    }
    if (silence->interval_ms) {
        return silence->interval_ms;
    }
    bool blind = rules->hang_interval_ms == INTERVAL_AUTO && !is_learned(job, silence);
    return blind ? MAX(AUTO_CEILING_MS, job_hang_interval(job)) : job_hang_interval(job);
}

/* Whether the stacks of this very silence have been taken. A sample that was slow to arrive dates
 * the same progress a little later, whereas new progress comes a whole interval later. */
static bool is_examined(const struct job *job, const struct silence *silence)
{
    return silence->pause->allowed_ms &&
           silence->progress_ms < silence->pause->since_ms + job_hang_interval(job) / 2;
}

/* Under `auto`, this is first when the stacks are taken, and then what they allow. */
static uint64_t hang_deadline(const struct job *job, const struct silence *silence)
{
    uint64_t allowed_ms = allowance(job, silence);
    if (!is_learned(job, silence) || !is_examined(job, silence)) {
        return silence->progress_ms + allowed_ms;
    }
    /* What was learned from steps says nothing of a first evaluation. A
     * rank that spins looks the same, so this patience has an end. */
    uint64_t computing_ms =
        MIN(silence->computing_ms + allowed_ms, silence->progress_ms + AUTO_CEILING_MS);
    return MAX(silence->progress_ms + silence->pause->allowed_ms,
               silence->pause->spins ? 0 : computing_ms);
}

static uint64_t exit_deadline(const struct job *job, const struct silence *silence)
{
    if (silence->finished_ms == NEVER) {
        return NEVER;
    }
    return MAX(silence->progress_ms, silence->finished_ms) +
           (silence->section ? silence->section->section_ms : job->rules->exit_hang_interval_ms);
}

static bool is_acted_on(const struct rules *rules, enum incident_kind kind)
{
    return kind == INCIDENT_HANG ? rules->hang_detection : rules->exit_hang_detection;
}

/* When the silence becomes an incident that has not been reported, and of which kind. */
static uint64_t next_incident(const struct job *job, const struct silence *silence,
                              enum incident_kind *kind)
{
    uint64_t hang_ms = *silence->told & TOLD_HANG ? NEVER : hang_deadline(job, silence);
    uint64_t exit_ms = *silence->told & TOLD_EXIT_HANG ? NEVER : exit_deadline(job, silence);
    bool exit_first = exit_ms < hang_ms || (exit_ms == hang_ms && job->rules->exit_hang_detection);
    *kind = exit_first ? INCIDENT_EXIT_HANG : INCIDENT_HANG;
    return silence->can_hang ? MIN(hang_ms, exit_ms) : NEVER;
}

static const char *whose(const struct silence *silence)
{
    return silence->subject ? silence->subject->name : "the job";
}

static double seconds_since(const struct job *job, uint64_t then_ms)
{
    uint64_t tenths = (job->now_ms - then_ms) / 100;
    return (double)tenths / 10;
}

/* Gives the warnings that are due, and returns when the next one is. */
static uint64_t warn(struct job *job, const struct silence *silence)
{
    uint64_t allowed_ms = allowance(job, silence);
    uint64_t next_ms = NEVER;
    if (silence->stepped && !silence->section && !(*silence->told & TOLD_NO_STEPS) &&
        (job->rules->hang_signals & SIGNAL_STEPS)) {
        if (silence->progress_ms >= silence->step_ms + allowed_ms) {
            *silence->told |= TOLD_NO_STEPS;
            job_notice(job, alloc_printf("warning: %s has taken no step for %g s, and only output "
                                         "or file traffic shows progress; --job-hang-signals="
                                         "steps,collectives would call this a hang",
                                         whose(silence), seconds_since(job, silence->step_ms)));
        } else {
            next_ms =
                MAX(silence->step_ms + allowed_ms, job->now_ms + MIN(allowed_ms / 4 + 1, 1000));
        }
    }
    if (is_learned(job, silence) && !(*silence->told & TOLD_SOON)) {
        uint64_t soon_ms = hang_deadline(job, silence) - allowed_ms / 2;
        if (job->now_ms >= soon_ms) {
            *silence->told |= TOLD_SOON;
            job_notice(
                job, alloc_printf("warning: %s has made no progress for %g s; %.1f s more "
                                  "make a hang%s (--job-hang-interval=auto)",
                                  whose(silence), seconds_since(job, silence->progress_ms),
                                  (double)allowed_ms / 2000,
                                  is_examined(job, silence) ? "" : ", if the stacks show a stall"));
        } else {
            next_ms = MIN(next_ms, soon_ms);
        }
    }
    return next_ms;
}

/* Looks at every silence. If one was an incident by `proven_ms`, it is examined;
 * if one only seems to be, the agents are asked for a fresh sample first. */
static void watch(struct job *job, uint64_t proven_ms)
{
    job->watch_ms = NEVER;
    bool sync = job->rules->mode == MODE_SYNC;
    bool overdue = false;
    for (size_t i = 0; i < (sync ? 1 : job->instances.count); i++) {
        struct silence silence = measure(job, sync ? NULL : job->instances.items[i]);
        if (!silence.can_hang) {
            continue;
        }
        enum incident_kind kind;
        uint64_t warning_ms = warn(job, &silence);
        uint64_t deadline_ms = next_incident(job, &silence, &kind);
        if (deadline_ms <= proven_ms) {
            inquiry_open(job, INQUIRY_COLLECTING, kind, silence.subject);
            return;
        }
        overdue |= deadline_ms <= job->now_ms;
        job->watch_ms = MIN(job->watch_ms, MIN(deadline_ms, warning_ms));
    }
    if (overdue) {
        inquiry_open(job, INQUIRY_SAMPLING, INCIDENT_HANG, NULL);
    }
}

/* Under preload only, a job whose launcher is left to restart it can hang too. */
static bool is_watched(const struct job *job)
{
    bool running = job->status == JOB_RUNNING || job->uncounted || job->relaunched;
    return running && !job_is_decided(job) && job->count[INSTANCE_DEAD] + job->seats_leaving == 0;
}

/* Not at once: every instance of a large job may give a reason at the same time. */
void silence_reconsider(struct job *job)
{
    job->watch_ms = MIN(job->watch_ms, job->now_ms + RECONSIDER_MS);
}

void silence_tick(struct job *job)
{
    if (job->now_ms < job->watch_ms || job->inquiry.phase != INQUIRY_NONE) {
        return;
    }
    if (is_watched(job)) {
        watch(job, 0);
    } else {
        job->watch_ms = job->now_ms + RECONSIDER_MS;
    }
}

void silence_sampled(struct job *job)
{
    if (is_watched(job)) {
        watch(job, job->now_ms);
    }
}

static char *headline(const struct job *job, const struct silence *silence, enum incident_kind kind)
{
    char where[96] = " before the first step";
    if (silence->section) {
        snprintf(where, sizeof where, " in section '%s'", silence->section->section);
    } else if (kind == INCIDENT_EXIT_HANG) {
        TEXT_COPY(where, " after a rank had finished");
    } else if (silence->stepped) {
        snprintf(where, sizeof where, " at step %llu", (unsigned long long)silence->step);
    } else if (silence->beats > 0) {
        TEXT_COPY(where, " with no step counted");
    }
    return alloc_printf("no progress%s%s for %g s%s", silence->subject ? " from " : "",
                        silence->subject ? silence->subject->name : "",
                        seconds_since(job, silence->progress_ms), where);
}

static struct incident describe(struct job *job, const struct silence *silence,
                                enum incident_kind kind, const struct finding *finding)
{
    struct incident incident = {
        .kind = kind, .diagnosis.verdict = VERDICT_RETRY, .exit_code = EXIT_HANG, .examined = true};
    incident.detection_ms = job->now_ms - silence->progress_ms;
    char *silent = headline(job, silence, kind);
    ARRAY_EACH (instance, job->instances) {
        ranks_forget_outlived(*instance);
    }
    const struct fault *raised = failure_best_living(job, silence->subject);
    if (raised && raised->diagnosis.blame != BLAME_VICTIM) {
        incident.diagnosis = raised->diagnosis;
        if (incident.diagnosis.verdict != VERDICT_FATAL) {
            incident.diagnosis.verdict = VERDICT_RETRY;
        }
        ARRAY_PUSH(incident.culprits, instance_as_culprit(raised->instance, raised->rank));
        incident.summary = alloc_printf("%s; %s had already failed, but has not exited: %s", silent,
                                        raised->instance->name, raised->diagnosis.error);
        incident.details = alloc_copy(raised->diagnosis.location);
    } else {
        incident_adopt_finding(&incident, finding);
        if (silence->subject && incident.culprits.count == 0) {
            ARRAY_PUSH(incident.culprits, instance_as_culprit(silence->subject, -1));
        }
        incident.summary = alloc_printf("%s; %s", silent, finding->summary);
        incident.details = alloc_copy(finding->details);
    }
    free(silent);
    return incident;
}

static void weigh_pause(struct job *job, const struct silence *silence,
                        const struct finding *finding)
{
    const struct fault *raised = failure_best_living(job, silence->subject);
    *silence->pause =
        (struct pause){.since_ms = silence->progress_ms,
                       .allowed_ms = raised ? job_hang_interval(job)
                                            : pause_allowance(job, finding, silence->step),
                       .spins = finding->stall >= STALL_WAITING};
    if (hang_deadline(job, silence) <= job->now_ms) {
        return;
    }
    *silence->told &= ~TOLD_SOON;
    bool computes = !silence->pause->spins && silence->computing_ms > silence->progress_ms &&
                    silence->computing_ms + job_hang_interval(job) / 2 > job->now_ms;
    const char *why = computes                          ? "is computing"
                      : finding->stall == STALL_UNKNOWN ? "the stacks show no stall"
                                                        : "it was called hung here before";
    uint64_t allowed_ms = MAX(silence->pause->allowed_ms, computes ? AUTO_CEILING_MS : 0);
    job_notice(job, alloc_printf("%s has made no progress for %g s, but %s%s%s%s; it may take "
                                 "%.0f s (--job-hang-interval=auto)",
                                 whose(silence), seconds_since(job, silence->progress_ms), why,
                                 *finding->location ? " (" : "", finding->location,
                                 *finding->location ? ")" : "", (double)allowed_ms / 1000));
}

void silence_examined(struct job *job, const struct inquiry *inquiry, struct finding *finding)
{
    /* Progress while the stacks were taken means that it was no hang. */
    struct silence silence = measure(job, inquiry->subject);
    enum incident_kind kind;
    bool learned = is_learned(job, &silence);
    if (is_watched(job) && learned && !is_examined(job, &silence) &&
        hang_deadline(job, &silence) <= job->now_ms) {
        weigh_pause(job, &silence, finding);
    }
    if (is_watched(job) && next_incident(job, &silence, &kind) <= job->now_ms) {
        struct incident incident = describe(job, &silence, kind, finding);
        if (is_acted_on(job->rules, kind)) {
            struct instance *subject = inquiry->subject;
            if (!subject && incident.culprits.count > 0) {
                subject = job_find(job, incident.culprits.items[0].instance);
            }
            if (learned) {
                pause_note_hang(job, finding, silence.step);
            }
            incident_decide(job, &incident, subject);
        } else {
            *silence.told |= kind == INCIDENT_HANG ? TOLD_HANG : TOLD_EXIT_HANG;
            incident_record(job, &incident, REMEDY_NONE,
                            alloc_printf("nothing is stopped, since %s is off",
                                         kind == INCIDENT_HANG
                                             ? "--enable-job-hang-detection"
                                             : "--enable-job-exit-hang-detection"));
        }
    }
    finding_free(finding);
}
