#include "policy/rules/resume.h"

#include <inttypes.h>

#include "base/text.h"
#include "diagnosis/category.h"

/* An error that has followed this many resumes makes the next one fall back. */
#define RECURRENCES 2

static bool resumes_training(const struct job *job)
{
    ARRAY_EACH (version, job->resume.chosen) {
        if (!kept_is_final(version->mark)) {
            return true;
        }
    }
    return false;
}

void resume_choose(struct job *job)
{
    struct job_resume *resume = &job->resume;
    resume->chosen.count = 0;
    resume->generation = MAX(resume->generation + 1, job->wall_ms);
    ARRAY_EACH (slot, job->cluster.slots) {
        ARRAY_EACH (version, slot->node->kept) {
            ARRAY_PUSH(resume->chosen, *version);
            resume->generation = MAX(resume->generation, version->generation + 1);
        }
    }
    bool held = resume->chosen.count > 0;
    kept_versions_choose(&resume->chosen, resume->fallback);
    resume->chosen.count = MIN(resume->chosen.count, KEPT_VERSIONS_MAX);
    if (held && resume->chosen.count == 0 && resume->fallback == FALLBACK_NONE) {
        job_warn(job, alloc_copy("warning: no step's state is kept for every rank, so training "
                                 "goes on from the script's own checkpoint, if it has one"));
    }
    resume->fell_back = resume->fallback;
    resume->fallback = FALLBACK_NONE;
    resume->since_ms = job->phase == JOB_PHASE_FORMING ? job->now_ms : resume->since_ms;
    resume->awaited = true;
}

static const char *remedy(const struct job *job, enum start start)
{
    if (start != START_SCRATCH) {
        return "";
    }
    if (!job->rules->keep_state) {
        return "; --keep-state would have kept the training state";
    }
    if (resumes_training(job)) {
        return "; the state that is kept is of a run with other arguments or settings";
    }
    return job->resume.fell_back ? ""
                                 : "; no state was kept for it. Unless it uses Trainer or "
                                   "Lightning, its loop needs aimaster.keep";
}

static void tell(struct job *job, enum start start, uint64_t step)
{
    struct job_resume *resume = &job->resume;
    uint64_t repeated = resume->reached - MIN(step, resume->reached);
    resume->reached = step;
    if (start == START_SCRATCH && repeated < 2) {
        return;
    }
    resume->last = (struct resumed){start, step, repeated, job->now_ms - resume->since_ms};
    resume->repeated_steps += repeated;
    char *from =
        start == START_SCRATCH
            ? alloc_copy("warning: training has started again from its first step")
            : alloc_printf("training has resumed from %s at step %" PRIu64,
                           start == START_KEPT ? "kept state" : "the script's checkpoint", step);
    char *text = alloc_printf("%s after %.1f s; %" PRIu64 " step%s repeated%s", from,
                              (double)resume->last.duration_ms / 1000, repeated,
                              repeated == 1 ? " is" : "s are", remedy(job, start));
    job_emit(job, (struct job_event){
                      .kind = JOB_EVENT_TRAINING_RESUMED, .resumed = resume->last, .text = text});
    free(from);
}

/* Without the program's word, our count of its steps does not show where it began. But one that
 * numbers its steps, and has taken as many as that number, began at the first. */
static enum start start_of(const struct rank *sample)
{
    bool from_first = sample->numbered && sample->step <= sample->steps;
    return sample->start == START_UNKNOWN && from_first ? START_SCRATCH : sample->start;
}

void resume_take_sample(struct job *job, struct instance *instance, int number,
                        const struct rank *sample)
{
    struct job_resume *resume = &job->resume;
    const struct rank *rank = rank_find(instance, number);
    if (!rank || sample->steps == 0 || !job->supervised) {
        return;
    }
    if (resume->awaited) {
        if (start_of(sample) != START_UNKNOWN) {
            tell(job, start_of(sample), sample->start_step);
        }
        resume->reached = sample->step;
        resume->awaited = false;
        job->modified = true;
    }
    /* A rank's step goes back when its script begins another training run. */
    resume->reached = sample->step < rank->step ? sample->step : MAX(resume->reached, sample->step);
}

/* No state causes these, and falling back would only lose steps. */
static bool comes_from_outside(const struct incident *incident)
{
    switch (diagnosis_category(&incident->diagnosis)) {
    case CATEGORY_GPU_HARDWARE:
    case CATEGORY_NETWORK:
    case CATEGORY_PEER_LOST:
    case CATEGORY_STORAGE:
    case CATEGORY_PREEMPTED:
        return true;
    default:
        return incident->diagnosis.sigkill || incident->evicted ||
               (incident->kind != INCIDENT_FAILURE && incident->kind != INCIDENT_HANG);
    }
}

const char *resume_fall_back(struct job *job, const struct incident *incident, bool last_try)
{
    struct job_resume *resume = &job->resume;
    if (comes_from_outside(incident)) {
        return NULL;
    }
    bool again = resumes_training(job) && resume->reached <= resume->error_step + 1 &&
                 strcmp(resume->error, incident->diagnosis.fingerprint) == 0;
    resume->recurrences = again ? resume->recurrences + 1 : 0;
    resume->error_step = again ? resume->error_step : resume->reached;
    TEXT_COPY(resume->error, incident->diagnosis.fingerprint);
    if (!again || (resume->recurrences < RECURRENCES && !last_try)) {
        return NULL;
    }
    bool older = resume->fell_back == FALLBACK_NONE;
    resume->fallback = older ? FALLBACK_OLDER : FALLBACK_CHECKPOINT;
    return older ? "the oldest snapshot" : "the script's own checkpoint";
}
