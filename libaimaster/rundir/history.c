#include "rundir/history.h"

#include <sys/param.h>

#include "base/disk.h"

#define FILE_NAME "steps.jsonl"
#define ALWAYS_KEPT_SIZE (256 * 1024) /* more than POINTS_KEPT lines take */
#define POINTS_KEPT 1024
#define FIRST_SPACING_MS 1000
#define GLANCE_INSTANCES 64 /* evenly spread */
#define GLANCE_RANKS 4

/* Step times are measured over a lap of this length. Steps are dated only to a tenth of a second,
 * so the short first lap gives a rough estimate. */
#define FIRST_LAP_MS 500
#define LAP_MS 4500

/* Between restarts, the file grows with the logarithm of the job's age, and reading it again
 * thins it in the same way. */
static void keep(struct history *history, const struct point *point)
{
    if (history->points.count == POINTS_KEPT) {
        for (size_t i = 0; i < POINTS_KEPT / 2; i++) {
            history->points.items[i] = history->points.items[2 * i];
        }
        history->points.count = POINTS_KEPT / 2;
        uint64_t first_ms = history->points.items[0].time_ms;
        history->spacing_ms =
            MAX(FIRST_SPACING_MS, (MAX(point->time_ms, first_ms) - first_ms) / (POINTS_KEPT / 2));
    }
    ARRAY_PUSH(history->points, *point);
}

static void restore(void *data, json_t *object)
{
    struct history *history = data;
    if (lines_count(object, "time_ms") > 0) {
        history->latest = (struct point){.time_ms = lines_count(object, "time_ms"),
                                         .launch = lines_count(object, "launch"),
                                         .step = lines_count(object, "step"),
                                         .steps = lines_count(object, "steps"),
                                         .total = lines_count(object, "steps_total"),
                                         .step_us = lines_count(object, "step_us")};
        keep(history, &history->latest);
    }
}

void history_open(struct history *history, struct writer *writer, const char *directory,
                  uint64_t now_ms)
{
    *history = (struct history){.spacing_ms = FIRST_SPACING_MS, .opened_ms = now_ms};
    history->file = lines_open(writer, directory, FILE_NAME, NULL, restore, history);
}

static const struct point *last_kept(const struct history *history)
{
    return history->points.count ? &history->points.items[history->points.count - 1] : NULL;
}

static json_t *describe(const struct point *point)
{
    return json_pack("{sI sI sI sI sI sI}", "time_ms", lines_integer(point->time_ms), "launch",
                     lines_integer(point->launch), "step", lines_integer(point->step), "steps",
                     lines_integer(point->steps), "steps_total", lines_integer(point->total),
                     "step_us", lines_integer(point->step_us));
}

static bool put_points(FILE *out, const void *data)
{
    const struct history *history = data;
    ARRAY_EACH (point, history->points) {
        json_t *object = describe(point);
        json_object_set_new(object, "thinned", json_true());
        json_dumpf(object, out, JSON_COMPACT);
        fputc('\n', out);
        json_decref(object);
    }
    return true;
}

void history_bound(struct history *history, const struct run_dir *dir)
{
    uint64_t size = history->file.size;
    if (size > ALWAYS_KEPT_SIZE && size > disk_quota(dir->path, DISK_SHARE_RECORDS, size).size &&
        run_dir_put(dir, FILE_NAME, put_points, history) == 0) {
        char *path = alloc_printf("%s/" FILE_NAME, dir->path);
        lines_reopen(&history->file, path);
        free(path);
    }
}

void history_mark(struct history *history)
{
    const struct point *point = &history->latest;
    const struct point *last = last_kept(history);
    if (point->time_ms == 0 || (last && last->time_ms == point->time_ms)) {
        return;
    }
    json_t *object = describe(point);
    lines_append(&history->file, object);
    json_decref(object);
    keep(history, point);
}

uint64_t history_wall_time(const struct job *job, uint64_t time_ms)
{
    return job->wall_ms - (job->now_ms - MIN(time_ms, job->now_ms));
}

struct glance {
    uint64_t step;
    uint64_t steps;
    uint64_t stepped_ms;
};

/* An instance that waits for its restart still shows its last attempt's steps. */
static struct glance glance_at(const struct job *job, uint64_t since_ms)
{
    struct glance seen = {0};
    size_t stride = (job->instances.count + GLANCE_INSTANCES - 1) / GLANCE_INSTANCES;
    for (size_t i = 0; i < job->instances.count; i += stride) {
        const struct instance *instance = job->instances.items[i];
        if (instance->state == INSTANCE_WAITING || instance->preload.exit_expected ||
            !instance->sample.steps || instance->sampled_ms < since_ms) {
            continue;
        }
        if (instance->sample.steps > seen.steps) {
            seen.steps = instance->sample.steps;
            seen.stepped_ms = instance->step_ms;
        }
        for (size_t k = 0; k < MIN(instance->ranks.count, GLANCE_RANKS); k++) {
            seen.step = MAX(seen.step, instance->ranks.items[k].step);
        }
    }
    return seen;
}

static void time_steps(struct history *history, const struct glance *seen)
{
    bool under_way = history->lap.steps > 0 && seen->steps > history->lap.steps &&
                     seen->stepped_ms >= history->lap.time_ms;
    if (under_way) {
        uint64_t lap_ms = seen->stepped_ms - history->lap.time_ms;
        if (lap_ms < (history->lap.repeated ? LAP_MS : FIRST_LAP_MS)) {
            return;
        }
        history->latest.step_us = 1000 * lap_ms / (seen->steps - history->lap.steps);
    }
    history->lap.repeated = under_way;
    history->lap.steps = seen->steps;
    history->lap.time_ms = seen->stepped_ms;
}

void history_glance(struct history *history, const struct job *job)
{
    struct point *latest = &history->latest;
    struct glance seen = glance_at(job, history->opened_ms);
    uint64_t launch = job->restart.generation + (uint64_t)job->restart.count;
    bool relaunched = latest->launch != launch;
    history->stepping = seen.steps > 0;
    if (!history->stepping || (!relaunched && seen.steps == latest->steps)) {
        return;
    }
    if (relaunched) {
        history_mark(history);
        latest->steps = history->lap.steps = 0;
    }
    time_steps(history, &seen);
    /* The count falls when the furthest worker of an Async job restarts. */
    latest->total += seen.steps - MIN(seen.steps, latest->steps);
    latest->steps = seen.steps;
    latest->step = seen.step;
    latest->launch = launch;
    latest->time_ms = history_wall_time(job, seen.stepped_ms);
    const struct point *last = last_kept(history);
    /* Heartbeats come a little more or less than a second apart. */
    if (!last || relaunched || latest->time_ms - last->time_ms >= history->spacing_ms * 3 / 4) {
        history_mark(history);
    }
}

void history_close(struct history *history)
{
    sink_close(history->file.sink);
    free(history->points.items);
}
