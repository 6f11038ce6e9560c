#include "service/machine.h"

#include <signal.h>

#include "base/alloc.h"
#include "service/dlc.h"
#include "service/launch.h"
#include "service/progress.h"
#include "service/scripts.h"

/* The resources that no admitted job uses. */
struct free_resources {
    struct amounts left;
    json_t *gpus;
};

static void begin(const struct queue *queue, struct job_record *record, const char *dir)
{
    if (job_record_prepare(record, dir, queue->program)) {
        launch_begin(dir, json_pack("[s s+]", "/bin/sh", dir, "/" SCRIPT_RUN));
    }
}

/* Stopping is saved before the signal is sent, so a service that restarts in between sends it
 * again. */
static void tick_admitted(struct queue *queue, struct job_record *record)
{
    char *dir = job_record_dir(record, queue->jobs_dir);
    switch (launch_state(dir)) {
    case LAUNCH_NOT_BEGUN:
        begin(queue, record, dir);
        break;
    case LAUNCH_ALIVE:
        if (job_record_has_status(record, "Stopping") &&
            !json_object_get(queue->signalled, record->id) && launch_signal(dir, SIGTERM)) {
            json_object_set_new(queue->signalled, record->id, json_true());
        }
        job_record_follow(record, dir);
        break;
    case LAUNCH_OVER:
        job_record_conclude(
            record, dir,
            "its `aimaster run` ended with no result, as when it is refused or killed, "
            "or the machine restarts");
        break;
    }
    if (store_save(queue->store, record) && record->phase == JOB_RECORD_ENDED) {
        json_object_del(queue->signalled, record->id);
        queue->admission_is_current = false;
    }
    free(dir);
}

static void occupy(struct free_resources *room, const struct job_record *record)
{
    struct amounts wanted = amounts_of_job(record);
    amounts_take(&room->left, &wanted);
    const json_t *taken;
    DLC_EACH (taken, json_object_get(record->plan, "gpus")) {
        for (size_t i = json_array_size(room->gpus); i-- > 0;) {
            if (json_equal(taken, json_array_get(room->gpus, i))) {
                json_array_remove(room->gpus, i);
            }
        }
    }
}

static void admit(struct job_record *record, const struct free_resources *room, size_t gpu_count)
{
    json_t *gpus = json_array();
    for (size_t i = 0; i < gpu_count; i++) {
        json_array_append(gpus, json_array_get(room->gpus, i));
    }
    json_object_set_new(record->plan, "gpus", gpus);
    record->phase = JOB_RECORD_ADMITTED;
    job_record_set_status(record, "Creating", "", "");
    job_record_set(record, "GmtSubmittedTime", dlc_time(time(NULL)));
}

/* A job that must wait still reserves its resources, so that later jobs cannot starve it. */
static void try_to_admit(const struct queue *queue, struct job_record *record,
                         struct free_resources *room)
{
    /* The capacity may have been larger when it was created. */
    char *error = capacity_check_job(&queue->capacity, record);
    if (error) {
        job_record_set_status(record, "Queuing", "JobEnqueued", error);
        free(error);
        return;
    }
    struct amounts wanted = amounts_of_job(record);
    if (amounts_first_short(&room->left, &wanted) == RESOURCES) {
        admit(record, room, (size_t)wanted.of[RESOURCE_GPU]);
    } else {
        job_record_set_status(record, "Queuing", "JobEnqueued",
                              "it waits for room for all its pods");
    }
    occupy(room, record);
}

static bool admit_waiting(struct queue *queue)
{
    struct job_records admitted = {0};
    struct job_records waiting = {0};
    bool done = store_in_phase(queue->store, JOB_RECORD_ADMITTED, &admitted) &&
                store_in_phase(queue->store, JOB_RECORD_WAITING, &waiting);
    struct free_resources room = {queue->capacity.limit, json_copy(queue->capacity.gpus)};
    ARRAY_EACH (record, admitted) {
        occupy(&room, record);
    }
    for (size_t i = 0; done && i < waiting.count; i++) {
        try_to_admit(queue, &waiting.items[i], &room);
        done = store_save(queue->store, &waiting.items[i]);
    }
    json_decref(room.gpus);
    job_records_free(&admitted);
    job_records_free(&waiting);
    return done;
}

/* A job is launched only after its record has been read back from the store, so its admission is
 * always on the disk first. */
void machine_tick(struct queue *queue)
{
    queue->admission_is_current = queue->admission_is_current || admit_waiting(queue);
    struct job_records admitted;
    store_in_phase(queue->store, JOB_RECORD_ADMITTED, &admitted);
    ARRAY_EACH (record, admitted) {
        tick_admitted(queue, record);
    }
    job_records_free(&admitted);
}
