/* A trainer on the C API: fits a linear model, saves checkpoints, and resumes from them.
 *
 *     aimaster run --keep-state -- trainer CHECKPOINT [STEPS]
 *
 * With --keep-state, a restart goes on from the last step, and else from the last checkpoint.
 * A batch depends only on its step, so the final weights are the same however
 * often the trainer is killed. */
#include <aimaster.h>

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FEATURES = 4, BATCH_SIZE = 32, CHECKPOINT_STEPS = 50, CHECKPOINT_TIMEOUT_MS = 60000 };

struct model {
    uint64_t step;
    double weights[FEATURES];
};

static double random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(*state >> 11) * 0x1p-52 - 1;
}

/* Returns the batch's loss. */
static double model_train(struct model *model)
{
    static const double truth[FEATURES] = {3, -2, 0.5, 1};
    uint64_t seed = ++model->step;
    double loss = 0;
    for (int sample = 0; sample < BATCH_SIZE; sample++) {
        double features[FEATURES];
        double error = 0;
        for (int i = 0; i < FEATURES; i++) {
            features[i] = random_next(&seed);
            error += (model->weights[i] - truth[i]) * features[i];
        }
        for (int i = 0; i < FEATURES; i++) {
            model->weights[i] -= 0.001 * error * features[i];
        }
        loss += error * error / BATCH_SIZE;
    }
    /* Stands in for the time that a real model takes. */
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    return loss;
}

/* No checkpoint means a new model. */
static bool model_load(struct model *model, const char *path)
{
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        return errno == ENOENT;
    }
    bool whole = fread(model, sizeof *model, 1, file) == 1 && fgetc(file) == EOF;
    fclose(file);
    return whole;
}

/* The rename makes it atomic: a kill at any moment leaves a whole checkpoint. */
static bool model_save(const struct model *model, const char *path)
{
    char partial[PATH_MAX];
    snprintf(partial, sizeof partial, "%s.partial", path);
    FILE *file = fopen(partial, "wb");
    if (file == NULL) {
        return false;
    }
    bool written =
        fwrite(model, sizeof *model, 1, file) == 1 && fflush(file) == 0 && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && written && rename(partial, path) == 0;
}

/* Each trainer works alone, so it is rank 0 of 1, under a name of its own. Ranks that train one
 * model together give the same name, and their true rank and world size. */
static struct aimaster_state *model_resume(struct model *model, const char *checkpoint)
{
    struct aimaster_state *state;
    int error = aimaster_state_open(checkpoint, 0, 1, &state);
    if (error != 0) {
        fprintf(stderr, "trainer: no state is kept: %s\n", strerror(-error));
    }
    struct aimaster_snapshot snapshot;
    if (aimaster_state_snapshot(state, &snapshot) && snapshot.size == sizeof *model &&
        snapshot.step >= model->step) {
        memcpy(model, snapshot.data, sizeof *model);
    }
    aimaster_state_resume(state, model->step);
    return state;
}

static void model_keep(const struct model *model, struct aimaster_state *state)
{
    struct model *slot = aimaster_state_acquire(state, sizeof *model);
    if (slot != NULL) {
        *slot = *model;
        aimaster_state_commit(state, model->step, false);
    }
}

static int fail(const char *message, const char *path, enum aimaster_verdict verdict)
{
    fprintf(stderr, "trainer: %s: %s\n", path, message);
    aimaster_report_error(message, verdict);
    return EXIT_FAILURE;
}

static int train(struct model *model, const char *checkpoint, uint64_t steps)
{
    struct aimaster_state *state = model_resume(model, checkpoint);
    printf("pid %d starts at step %" PRIu64 "\n", (int)getpid(), model->step);
    bool stopping = false;
    while (model->step < steps && !stopping) {
        double loss = model_train(model);
        aimaster_step(model->step);
        stopping = aimaster_should_stop();
        if (model->step % CHECKPOINT_STEPS == 0 || model->step == steps || stopping) {
            /* A save may be silent for longer than the job's hang interval. */
            aimaster_section_begin("checkpoint", CHECKPOINT_TIMEOUT_MS);
            if (!model_save(model, checkpoint)) {
                return fail(strerror(errno), checkpoint, AIMASTER_VERDICT_UNKNOWN);
            }
            aimaster_section_end("checkpoint");
            printf("step %" PRIu64 " loss %.6f\n", model->step, loss);
        }
        /* After the save, so that a restart does not skip one that was cut short. */
        model_keep(model, state);
    }
    aimaster_state_close(state);
    if (model->step >= steps) {
        const double *weights = model->weights;
        printf("final weights %.17g %.17g %.17g %.17g\n", weights[0], weights[1], weights[2],
               weights[3]);
    }
    aimaster_shutdown();
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    char *end = "";
    long long steps = argc == 3 ? strtoll(argv[2], &end, 10) : 500;
    if (argc < 2 || argc > 3 || steps < 1 || *end != '\0') {
        fputs("usage: trainer CHECKPOINT [STEPS]\n", stderr);
        return 2;
    }
    /* Buffered output is lost in a kill. */
    setvbuf(stdout, NULL, _IOLBF, 0);

    int error = aimaster_init(NULL);
    if (error != 0) {
        fprintf(stderr, "trainer: training unprotected: %s\n", strerror(-error));
    }
    struct model model = {0};
    if (!model_load(&model, argv[1])) {
        /* Every restart would find the same file. */
        return fail("not a readable checkpoint", argv[1], AIMASTER_VERDICT_FATAL);
    }
    return train(&model, argv[1], (uint64_t)steps);
}
