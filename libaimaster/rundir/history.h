/* Steps over time, in bounded space and at a cost that does not grow with the job. */
#pragma once

#include "policy/model/job.h"
#include "rundir/lines.h"
#include "rundir/run_dir.h"

struct point {
    uint64_t time_ms;
    uint64_t launch;  /* differs whenever all instances have started again */
    uint64_t step;    /* the furthest rank's */
    uint64_t steps;   /* counted in this launch */
    uint64_t total;   /* counted in all launches */
    uint64_t step_us; /* how long a step has lately taken; 0 if unknown */
};

struct history {
    struct lines file;
    ARRAY(struct point) points;
    uint64_t spacing_ms; /* doubles whenever the points are thinned */
    struct point latest;
    bool stepping;      /* at the last history_glance, a current attempt had taken a step */
    uint64_t opened_ms; /* by the job's clock; older samples come from the journal, and are stale */
    struct {
        uint64_t steps;
        uint64_t time_ms;
        bool repeated;
    } lap; /* where the timing of steps began */
};

void history_open(struct history *history, struct writer *writer, const char *directory,
                  uint64_t now_ms);
void history_glance(struct history *history, const struct job *job);

/* Keeps the latest point, whether it is due or not. */
void history_mark(struct history *history);

/* Each restart adds points. Once the file has reached its share of the disk, this replaces it with
 * the points that memory keeps. */
void history_bound(struct history *history, const struct run_dir *dir);
void history_close(struct history *history);

/* A past time of the job's clock, by the wall clock. */
uint64_t history_wall_time(const struct job *job, uint64_t time_ms);
