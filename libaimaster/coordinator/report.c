#include "coordinator/report.h"

#include <time.h>

#include "base/self.h"
#include "base/text.h"
#include "policy/job.h"

static const char *const statuses[] = {"Creating",  "Running", "Restarting",
                                       "Succeeded", "Failed",  "Stopped"};
static const char *const instance_states[] = {"Waiting",   "Starting", "Running", "Failed",
                                              "Succeeded", "Failed",   "Stopped"};
static const char *const rank_states[] = {"Running", "Succeeded", "Failed", "Stopped"};
static const char *const kinds[] = {"failure", "hang", "exit_hang", "node_lost"};
static const char *const remedies[] = {"none", "restart_job", "restart_instance", "fail_job"};

const char *incident_kind_name(enum incident_kind kind)
{
    return kinds[kind];
}

json_t *report_string(const char *text)
{
    char *clean = text_clean(text, strlen(text));
    json_t *string = json_string(clean);
    free(clean);
    return string;
}

json_t *report_time(uint64_t wall_ms)
{
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime(&(time_t){(time_t)(wall_ms / 1000)}));
    return json_sprintf("%s.%03dZ", text, (int)(wall_ms % 1000));
}

static json_t *count_or_null(int value)
{
    return value < 0 ? json_null() : json_integer(value);
}

static json_t *describe_instance(const struct instance *instance)
{
    return json_pack("{ss ss si si ss so so so}", "name", instance->name, "role",
                     instance->role_name, "restarts", instance->attempt > 0 ? instance->attempt : 0,
                     "attempt", instance->attempt, "state", instance_states[instance->state],
                     "node", report_string(instance->node), "pid",
                     count_or_null(instance->pid ? instance->pid : -1), "exit_code",
                     count_or_null(instance->exit_code));
}

static json_t *describe_rank(const struct instance *instance, const struct rank *rank)
{
    json_int_t step = rank->step > INT64_MAX ? INT64_MAX : (json_int_t)rank->step;
    json_t *object = json_pack("{si ss sI si ss}", "rank", rank->number, "instance", instance->name,
                               "step", step, "pid", rank->pid, "state", rank_states[rank->state]);
    if (rank->slowdown > 0) {
        json_object_set_new(object, "straggler",
                            json_pack("{sf sf}", "slowdown", rank->slowdown, "cost", rank->cost));
    }
    return object;
}

static json_t *describe_incident(const struct incident *incident)
{
    json_t *instances = json_array();
    json_t *ranks = json_array();
    json_t *nodes = json_array();
    const struct culprit *last = NULL;
    ARRAY_EACH (culprit, incident->culprits) {
        if (!last || strcmp(last->instance, culprit->instance) != 0) {
            json_array_append_new(instances, report_string(culprit->instance));
        }
        if (!last || strcmp(last->node, culprit->node) != 0) {
            json_array_append_new(nodes, report_string(culprit->node));
        }
        if (culprit->rank >= 0) {
            json_array_append_new(ranks, json_integer(culprit->rank));
        }
        last = culprit;
    }
    const struct diagnosis *diagnosis = &incident->diagnosis;
    return json_pack(
        "{ss so so so so so ss so ss so so so so si sb}", "kind", kinds[incident->kind], "time",
        report_time(incident->time_ms), "culprits", instances, "culprit_ranks", ranks,
        "culprit_nodes", nodes, "category", report_string(diagnosis->category), "verdict",
        verdict_name(diagnosis->verdict), "fingerprint", report_string(diagnosis->fingerprint),
        "action", remedies[incident->remedy], "summary", report_string(incident->summary),
        "location", report_string(diagnosis->location), "details", report_string(incident->details),
        "outcome", report_string(incident->outcome), "exit_code", incident->exit_code, "counted",
        incident->counted);
}

char *report_text(const struct job *job, const struct report_frame *frame)
{
    json_t *instances = json_array();
    json_t *ranks = json_array();
    json_t *incidents = json_array();
    ARRAY_EACH (instance, job->instances) {
        json_array_append_new(instances, describe_instance(*instance));
        ARRAY_EACH (rank, (*instance)->ranks) {
            json_array_append_new(ranks, describe_rank(*instance, rank));
        }
    }
    ARRAY_EACH (incident, job->incidents) {
        json_array_append_new(incidents, describe_incident(incident));
    }
    if (job->instances.count == 0) { /* a job that is about to be resumed keeps its attempts */
        json_array_extend(instances, json_object_get(frame->previous, "instances"));
    }
    bool ended = job->status >= JOB_SUCCEEDED;
    json_t *report = json_pack(
        "{si ss so so si ss sf so so so so so so so so sO}", "format", REPORT_FORMAT, "status",
        statuses[job->status], "exit_code", count_or_null(ended ? job->exit_code : -1), "reason",
        report_string(ended ? job->reason : ""), "job_restarts", job->restarts, "mode",
        job->rules->mode == MODE_SYNC ? "Sync" : "Async", "hang_interval",
        (double)job_hang_interval(job) / 1000, "started", report_time(frame->started_ms), "address",
        report_string(frame->address), "node", report_string(self_node()), "run_dir",
        report_string(frame->run_dir), "logs",
        frame->logs ? report_string(frame->logs) : json_null(), "instances", instances, "ranks",
        ranks, "incidents", incidents, "messages", frame->messages);
    char *text = json_dumps(report, REPORT_STYLE);
    char *line = alloc_printf("%s\n", text);
    free(text);
    json_decref(report);
    return line;
}

const char *report_field(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static int index_of(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, names[i]) == 0) {
            return (int)i;
        }
    }
    return 0;
}

const char *report_flaw(const json_t *report)
{
    const json_t *format = json_object_get(report, "format");
    if (!json_is_integer(format) || !*report_field(report, "status")) {
        return "it has no format or no status";
    }
    return json_integer_value(format) == REPORT_FORMAT ? NULL : "its format is a newer one";
}

bool report_is_final(const json_t *report)
{
    return index_of(report_field(report, "status"), statuses, COUNT_OF(statuses)) >= JOB_SUCCEEDED;
}

static uint64_t parse_time(const char *text)
{
    struct tm time = {0};
    const char *rest = strptime(text, "%FT%T.", &time);
    return rest ? (uint64_t)timegm(&time) * 1000 + strtoul(rest, NULL, 10) : 0;
}

static void restore_culprits(const json_t *object, struct incident *incident)
{
    const json_t *instances = json_object_get(object, "culprits");
    const json_t *ranks = json_object_get(object, "culprit_ranks");
    const json_t *nodes = json_object_get(object, "culprit_nodes");
    struct culprit culprit = {.attempt = -1};
    for (size_t i = 0; i < json_array_size(instances) || i < json_array_size(ranks); i++) {
        const char *instance = json_string_value(json_array_get(instances, i));
        const char *node = json_string_value(json_array_get(nodes, i));
        const json_t *rank = json_array_get(ranks, i);
        TEXT_COPY(culprit.instance, instance ? instance : culprit.instance);
        TEXT_COPY(culprit.node, node ? node : culprit.node);
        culprit.rank = rank ? (int)json_integer_value(rank) : -1;
        ARRAY_PUSH(incident->culprits, culprit);
    }
}

static void restore_incident(const json_t *object, struct job *job)
{
    const char *const verdicts[] = {verdict_name(VERDICT_UNKNOWN), verdict_name(VERDICT_RETRY),
                                    verdict_name(VERDICT_FATAL)};
    struct incident incident = {
        .kind = index_of(report_field(object, "kind"), kinds, COUNT_OF(kinds)),
        .remedy = index_of(report_field(object, "action"), remedies, COUNT_OF(remedies)),
        .diagnosis.verdict =
            index_of(report_field(object, "verdict"), verdicts, COUNT_OF(verdicts)),
        .exit_code = (int)json_integer_value(json_object_get(object, "exit_code")),
        .time_ms = parse_time(report_field(object, "time")),
        .counted = json_is_true(json_object_get(object, "counted")),
        .summary = alloc_copy(report_field(object, "summary")),
        .details = alloc_copy(report_field(object, "details")),
        .outcome = alloc_copy(report_field(object, "outcome")),
    };
    TEXT_COPY(incident.diagnosis.category, report_field(object, "category"));
    TEXT_COPY(incident.diagnosis.fingerprint, report_field(object, "fingerprint"));
    TEXT_COPY(incident.diagnosis.location, report_field(object, "location"));
    restore_culprits(object, &incident);
    job_restore_incident(job, &incident);
}

void report_restore(const json_t *report, struct job *job)
{
    job_restore_restarts(job, (int)json_integer_value(json_object_get(report, "job_restarts")));
    const json_t *incidents = json_object_get(report, "incidents");
    for (size_t i = 0; i < json_array_size(incidents); i++) {
        restore_incident(json_array_get(incidents, i), job);
    }
}

int report_last_attempt(const json_t *report, const char *instance)
{
    const json_t *instances = json_object_get(report, "instances");
    for (size_t i = 0; i < json_array_size(instances); i++) {
        const json_t *object = json_array_get(instances, i);
        if (strcmp(report_field(object, "name"), instance) == 0) {
            return (int)json_integer_value(json_object_get(object, "attempt"));
        }
    }
    return -1;
}
