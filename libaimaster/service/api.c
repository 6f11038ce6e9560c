#include "service/api.h"

#include <errno.h>
#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <string.h>

#include "base/alloc.h"
#include "service/dlc.h"
#include "service/event_list.h"
#include "service/launch.h"
#include "service/lists.h"
#include "service/progress.h"
#include "service/submission.h"
#include "service/tail.h"

#define UNFINISHED_MAX 10000
#define LINES_DEFAULT 2000
#define DIRECTORIES_OPEN 16

/* One request, and the job and pod that it names. An action returns its reply, or NULL if a
 * parameter is invalid. */
struct api_call {
    struct queue *queue;
    struct parameters parameters;
    json_t *body;
    struct job_record *record;
    struct job_view view;
    struct pod pod;
};

static json_t *save(struct api_call *call, struct job_record *record)
{
    return queue_update(call->queue, record) ? json_pack("{ss}", "JobId", record->id)
                                             : store_error(call->queue->store);
}

static json_t *create_job(struct api_call *call)
{
    json_int_t unfinished = 0;
    if (!store_count_unfinished(call->queue->store, &unfinished)) {
        return store_error(call->queue->store);
    }
    if (unfinished >= UNFINISHED_MAX) {
        return dlc_error(DLC_THROTTLING, "there are %d unfinished jobs already", UNFINISHED_MAX);
    }
    struct job_record record;
    json_t *error = submission_read(call->queue, call->body, &record);
    json_t *reply = error ? error : save(call, &record);
    job_record_free(&record);
    return reply;
}

static json_t *get_job(struct api_call *call)
{
    return view_job(&call->view);
}

static json_t *already_ended(const struct job_record *record)
{
    return dlc_error(DLC_BAD_REQUEST, "the job %s has ended: it is %s", record->id,
                     dlc_text(record->job, "Status"));
}

static json_t *update_job(struct api_call *call)
{
    if (call->record->phase == JOB_RECORD_ENDED) {
        return already_ended(call->record);
    }
    json_t *error = submission_update(call->body, call->record);
    return error ? error : save(call, call->record);
}

static json_t *stop_job(struct api_call *call)
{
    if (call->record->phase == JOB_RECORD_ENDED) {
        return already_ended(call->record);
    }
    job_record_stop(call->record, "StoppedByUser", "StopJob was called");
    return save(call, call->record);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path) != 0 && errno != ENOENT;
}

/* The files are removed before the record. If the service dies in between, the job is still listed
 * and can be deleted again. */
static json_t *delete_job(struct api_call *call)
{
    const struct job_record *record = call->record;
    if (record->phase != JOB_RECORD_ENDED && record->phase != JOB_RECORD_WAITING) {
        return dlc_error(DLC_BAD_REQUEST, "the job %s is %s; it can be deleted once it has stopped",
                         record->id, dlc_text(record->job, "Status"));
    }
    const char *dir = call->view.dir;
    if (nftw(dir, remove_entry, DIRECTORIES_OPEN, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) != 0 &&
        errno != ENOENT) {
        return dlc_error(DLC_INTERNAL_ERROR, "cannot remove %s: %s", dir, strerror(errno));
    }
    launch_forget(dir);
    call->queue->admission_is_current = false;
    return store_delete(call->queue->store, record->id) ? json_pack("{ss}", "JobId", record->id)
                                                        : store_error(call->queue->store);
}

/* Takes `reply` and `lines`. */
static json_t *with_lines(const struct api_call *call, json_t *reply, const char *name,
                          json_t *lines)
{
    json_object_set_new(reply, name, lines);
    if (call->parameters.error) {
        json_decref(reply);
        return NULL;
    }
    return reply;
}

static json_t *get_pod_logs(struct api_call *call)
{
    json_int_t count = parameter_count(&call->parameters, "MaxLines", LINES_DEFAULT, INT_MAX);
    char *path = view_log_path(&call->view, &call->pod);
    json_t *lines = tail_lines(path, (size_t)count);
    free(path);
    return with_lines(call, view_pod_names(&call->view, &call->pod), "Logs", lines);
}

static struct event_list_range range_of(struct parameters *parameters)
{
    return (struct event_list_range){
        parameter_time(parameters, "StartTime"), parameter_time(parameters, "EndTime"),
        (size_t)parameter_count(parameters, "MaxEventsNum", LINES_DEFAULT, INT_MAX)};
}

static json_t *get_job_events(struct api_call *call)
{
    json_t *lines = event_list_of_job(&call->view, range_of(&call->parameters));
    return with_lines(call, json_pack("{ss}", "JobId", call->record->id), "Events", lines);
}

static json_t *get_pod_events(struct api_call *call)
{
    json_t *lines = event_list_of_pod(&call->view, &call->pod, range_of(&call->parameters));
    return with_lines(call, view_pod_names(&call->view, &call->pod), "Events", lines);
}

static json_t *list_jobs(struct api_call *call)
{
    return lists_jobs(call->queue, &call->parameters);
}

static json_t *list_ecs_specs(struct api_call *call)
{
    return lists_ecs_specs(call->queue, &call->parameters);
}

static const struct route {
    const char *method;
    const char *path;
    bool has_body;
    json_t *(*act)(struct api_call *);
} routes[] = {
    {"POST", "/api/v1/jobs", true, create_job},
    {"GET", "/api/v1/jobs", false, list_jobs},
    {"GET", "/api/v1/jobs/?*", false, get_job},
    {"PUT", "/api/v1/jobs/?*", true, update_job},
    {"DELETE", "/api/v1/jobs/?*", false, delete_job},
    {"POST", "/api/v1/jobs/?*/stop", false, stop_job},
    {"GET", "/api/v1/jobs/?*/events", false, get_job_events},
    {"GET", "/api/v1/jobs/?*/pods/?*/logs", false, get_pod_logs},
    {"GET", "/api/v1/jobs/?*/pods/?*/events", false, get_pod_events},
    {"GET", "/api/v1/ecsspecs", false, list_ecs_specs},
};

static json_t *act_on_job(struct api_call *call, const struct route *route, const char *pod)
{
    char *dir = job_record_dir(call->record, call->queue->jobs_dir);
    const char *uid = dlc_text(call->parameters.query, "PodUid");
    call->view = (struct job_view){call->record, dir, job_record_read_report(dir)};
    json_t *reply = *pod && !view_find_pod(&call->view, pod, uid, &call->pod)
                        ? dlc_error(DLC_NOT_FOUND, "the job %s has no pod %s%s%s", call->record->id,
                                    pod, *uid ? " with the PodUid " : "", uid)
                        : route->act(call);
    json_decref(call->view.report);
    free(dir);
    return reply;
}

/* The request's id is only used to find a record. Paths are built from the stored id, so a request
 * cannot name a file. */
static json_t *act(struct api_call *call, const struct route *route, const char *path)
{
    char id[128] = "";
    char pod[128] = "";
    if (sscanf(path, "/api/v1/jobs/%127[^/]/pods/%127[^/]", id, pod) < 1) {
        return route->act(call);
    }
    struct job_records found;
    if (!store_find(call->queue->store, id, &found)) {
        return store_error(call->queue->store);
    }
    call->record = found.items;
    json_t *reply = found.count ? act_on_job(call, route, pod)
                                : dlc_error(DLC_NOT_FOUND, "there is no job %s", id);
    job_records_free(&found);
    return reply;
}

static json_t *follow_route(struct queue *queue, const struct route *route,
                            const struct signed_request *request)
{
    struct api_call call = {.queue = queue, .parameters = {request->query, NULL}};
    json_error_t parse_error;
    if (route->has_body && request->body_size == 0) {
        call.body = json_object();
    } else if (route->has_body && !(call.body = json_loadb(request->body, request->body_size,
                                                           JSON_DECODE_ANY, &parse_error))) {
        return dlc_error(DLC_INVALID_PARAMETER, "the body is not JSON: line %d, column %d: %s",
                         parse_error.line, parse_error.column, parse_error.text);
    }
    json_t *reply = act(&call, route, request->path);
    json_decref(call.body);
    return reply ? reply : call.parameters.error;
}

json_t *api_answer(struct queue *queue, const struct signed_request *request)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (strcmp(route->method, request->method) == 0 &&
            fnmatch(route->path, request->path, FNM_PATHNAME) == 0) {
            return follow_route(queue, route, request);
        }
    }
    const char *action = evhttp_find_header(request->headers, "x-acs-action");
    return dlc_error(DLC_NOT_FOUND, "%s (%s %s) is not an action of this service",
                     action ? action : "this", request->method, request->path);
}
