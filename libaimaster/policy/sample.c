/* Samples become the clocks that silence.c reads, and teach it the job's rhythm. */
#include "policy/internal.h"

/* A program that counts no steps, as under MPI, is judged by its beats. The first
 * teach nothing, because a framework's start-up has collectives too. */
#define BEAT_MS 500
#define FIRST_BEAT_LEARNED 10

static uint64_t ago(const struct job *job, uint64_t age_ms)
{
    return job->now_ms - MIN(age_ms, job->now_ms);
}

/* Start-up and sections have allowances of their own, and teach nothing. Nor
 * does a time in which the agent itself was not heard. */
static void learn_gap(struct job *job, const struct instance *instance, uint64_t progress_ms)
{
    bool sync = job->rules->mode == MODE_SYNC;
    uint64_t last_ms = sync ? job->progress_ms : instance->progress_ms;
    bool in_section = sync ? job->section_ms >= last_ms : instance->sample.section_ms > 0;
    bool watched = job->now_ms - instance->sampled_ms <= HEARTBEAT_GAP_MS;
    bool under_way = instance->sample.steps > 0 || instance->beats >= FIRST_BEAT_LEARNED;
    if (under_way && instance_trains(instance) && !in_section && watched && progress_ms > last_ms) {
        job->longest_gap_ms = MAX(job->longest_gap_ms, progress_ms - last_ms);
    }
    job->progress_ms = MAX(job->progress_ms, progress_ms);
}

static void take_clocks(struct job *job, struct instance *instance, const struct sample *sample)
{
    unsigned *told = job->rules->mode == MODE_SYNC ? &job->told : &instance->told;
    unsigned before = *told;
    uint64_t progress_ms = ago(job, sample->idle_ms);
    uint64_t step_ms = ago(job, sample->step_idle_ms);
    if (sample->fresh) {
        *told &= step_ms >= progress_ms ? 0 : TOLD_NO_STEPS;
        learn_gap(job, instance, progress_ms);
    }
    if (sample->section_ms) {
        job->section_ms = job->now_ms;
    }
    instance->progress_ms = MAX(instance->progress_ms, progress_ms);
    bool beat =
        sample->fresh && step_ms >= instance->beat_ms + BEAT_MS && step_ms > instance->step_ms;
    instance->beats += beat;
    instance->beat_ms = beat ? step_ms : instance->beat_ms;
    instance->step_ms = MAX(instance->step_ms, step_ms);
    instance->computing_ms = MAX(instance->computing_ms, ago(job, sample->computing_idle_ms));

    bool learned =
        (!job->learned && sample->steps >= AUTO_STEPS) || (beat && instance->beats == AUTO_BEATS);
    job->learned |= learned;
    if (learned || *told != before || (instance->sample.steps == 0 && sample->steps > 0)) {
        silence_reconsider(job);
    }
}

void job_instance_helped(struct job *job, struct instance *instance, const struct sample *sample)
{
    if (instance->state == INSTANCE_RUNNING) {
        take_clocks(job, instance, sample);
        instance->sample.steps = MAX(instance->sample.steps, sample->steps);
    }
}

void job_instance_sampled(struct job *job, struct instance *instance, const struct sample *sample)
{
    if (instance->state != INSTANCE_RUNNING) {
        return;
    }
    take_clocks(job, instance, sample);
    const struct sample *last = &instance->sample;
    if (sample->section_ms != last->section_ms || sample->interval_ms != last->interval_ms ||
        sample->finished != last->finished || sample->serving != last->serving) {
        silence_reconsider(job); /* the allowance may have shrunk */
    }
    instance->finished_ms = sample->finished ? MIN(instance->finished_ms, job->now_ms) : NEVER;
    if (sample->steps > last->steps && !job->supervised) {
        guest_stepped(job, instance);
    }
    if (sample->fresh) {
        fault_clear(&instance->fault); /* an error in its output did not end it after all */
    }
    uint64_t steps = MAX(last->steps, sample->steps);
    instance->sampled_ms = job->now_ms;
    instance->sample = *sample;
    instance->sample.steps = steps;
    instance_set_serving(job, instance, sample->serving);
    job_settle(job);
}
