#include "coordinator/report.h"

#include <stdio.h>
#include <time.h>

#include "base/self.h"
#include "base/text.h"
#include "coordinator/report_names.h"
#include "policy/step.h"

static const char *const instance_states[] = {"Waiting",   "Starting", "Running", "Failed",
                                              "Succeeded", "Failed",   "Stopped"};
static const char *const rank_states[] = {"Running", "Succeeded", "Failed", "Stopped"};
const char *const drop_names[DROPS] = {"unauthenticated", "malformed", "oversized", "too_frequent",
                                       "page"};

const char *incident_kind_name(enum incident_kind kind)
{
    return kinds[kind];
}

const char *job_status_name(enum job_status status)
{
    return statuses[status];
}

const char *instance_state_name(enum instance_state state)
{
    return instance_states[state];
}

const char *rank_state_name(enum rank_state state)
{
    return rank_states[state];
}

/* Takes the text. */
static json_t *string_of(char *text)
{
    json_t *string = json_string(text);
    free(text);
    return string;
}

json_t *report_string(const char *text)
{
    return string_of(text_clean(text, strlen(text)));
}

json_t *report_name(const char *text)
{
    return string_of(text_printable(text, strlen(text)));
}

json_t *report_time(uint64_t wall_ms)
{
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime(&(time_t){(time_t)(wall_ms / 1000)}));
    return json_sprintf("%s.%03dZ", text, (int)(wall_ms % 1000));
}

json_t *report_incident(const struct incident *incident)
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
        "action", action_names[incident->action], "summary", report_string(incident->summary),
        "location", report_string(diagnosis->location), "details", report_string(incident->details),
        "outcome", report_string(incident->outcome), "exit_code", incident->exit_code, "counted",
        incident->counted);
}

char *report_incident_text(const struct incident *incident)
{
    json_t *entry = report_incident(incident);
    char *text = json_dumps(entry, 0);
    json_decref(entry);
    return text;
}

const char *report_node_state(const struct node *node)
{
    static const char *const states[] = {"Alive", "Suspect", "Leaving"};
    if (node->state == NODE_ALIVE && node->supervises && !node->slot) {
        return node_is_unfit(node) ? "Retired" : "Spare";
    }
    return states[node->state];
}

const char *report_slot_state(const struct slot *slot)
{
    return slot->node ? report_node_state(slot->node) : *slot->name ? "Lost" : "Missing";
}

static json_t *describe_drops(const struct report_frame *frame)
{
    json_t *dropped = json_object();
    for (size_t i = 0; i < DROPS; i++) {
        json_object_set_new(dropped, drop_names[i], json_integer((json_int_t)frame->dropped[i]));
    }
    return dropped;
}

char *report_frame_save(const struct report_frame *frame, const struct job *job)
{
    json_t *saved =
        json_pack("{sI sI sI sO so}", "started_ms", (json_int_t)frame->started_ms, "incidents",
                  (json_int_t)job_incident_count(job), "incidents_left_out",
                  (json_int_t)archive_left_out(&frame->archive, job), "messages", frame->messages,
                  "dropped", describe_drops(frame));
    char *text = json_dumps(saved, JSON_COMPACT);
    json_decref(saved);
    return text;
}

static json_t *describe_job(const struct job *job, const struct report_frame *frame)
{
    bool ended = job_has_ended(job);
    return json_pack("{si ss so so si ss sf so so ss? so so so so so sO sI}", "format",
                     REPORT_FORMAT, "status", statuses[job_status(job)], "exit_code",
                     ended ? json_integer(job->end.exit_code) : json_null(), "reason",
                     report_string(ended ? job->end.reason : ""), "job_restarts",
                     job->restart.count, "mode", job->rules->mode == MODE_SYNC ? "Sync" : "Async",
                     "hang_interval", (double)job_hang_interval(job) / 1000, "started",
                     report_time(frame->started_ms), "address", report_string(frame->address),
                     "http", frame->http, "node", report_string(self_node()), "run_dir",
                     report_name(frame->run_dir), "logs",
                     frame->logs ? report_name(frame->logs) : json_null(), "job_id",
                     job->id && *job->id ? report_name(job->id) : json_null(), "dropped",
                     describe_drops(frame), "messages", frame->messages, "incidents_left_out",
                     (json_int_t)archive_left_out(&frame->archive, job));
}

bool report_put(FILE *out, const struct job *job, const struct report_frame *frame)
{
    json_t *report = describe_job(job, frame);
    char *head = json_dumps(report, REPORT_STYLE | JSON_EMBED);
    json_decref(report);
    fprintf(out, "{%.*s", (int)(strrchr(head, '\n') - head), head);
    free(head);
    bool whole = report_put_lists(out, job, frame);
    fputs("\n}\n", out);
    return whole;
}

char *report_text(const struct job *job, const struct report_frame *frame)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    bool whole = report_put(out, job, frame);
    fclose(out);
    if (!whole) {
        free(text);
        return NULL;
    }
    return text;
}

static ssize_t add_to_hash(void *data, const char *bytes, size_t size)
{
    uint64_t *hash = data;
    *hash = text_hash(*hash, bytes, size);
    return (ssize_t)size;
}

uint64_t report_hash(const struct job *job, const struct report_frame *frame)
{
    uint64_t hash = TEXT_HASH_START;
    FILE *out = fopencookie(&hash, "w", (cookie_io_functions_t){.write = add_to_hash});
    report_put(out, job, frame);
    fclose(out);
    return hash;
}
