#include "service/submission.h"

#include <ctype.h>
#include <sodium.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "service/dlc.h"
#include "service/ecs_specs.h"
#include "service/fields.h"
#include "service/slurm.h"

#define INVALID(...) dlc_error(DLC_INVALID_PARAMETER, __VA_ARGS__)
#define PODS_MAX 1024
#define NAME_MAX_BYTES 256
#define PRIORITY_MAX 9
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const struct job_type {
    const char *name;
    const char *framework;
    const char *pod_types;
} job_types[] = {
    {"PyTorchJob", "pytorch", "Master, Worker"},
    {"TFJob", "tensorflow", "Chief, PS, Worker, Evaluator"},
};

static void trim_field(json_t *object, const char *key)
{
    const char *text = dlc_text(object, key);
    if (*text) {
        char *bare = trimmed(text, strlen(text));
        json_object_set_new(object, key, json_string(bare));
        free(bare);
    }
}

/* A shell would take the CR of a script that was saved on Windows as part of a word. */
static json_t *with_unix_lines(const char *text)
{
    char *copy = alloc(strlen(text) + 1);
    for (char *end = copy; *text; text++) {
        if (text[0] != '\r' || text[1] != '\n') {
            *end++ = *text;
        }
    }
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

static json_t *read_amounts(struct job_record *record, json_t *spec, size_t index,
                            struct amounts *pod)
{
    static const char *const names[RESOURCES] = {"CPU", "Memory", "GPU"};
    const json_t *config = json_object_get(spec, "ResourceConfig");
    const char *ecs_spec = dlc_text(spec, "EcsSpec");
    bool given = false;
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        const char *text = dlc_text(config, names[resource]);
        const char *expected = *text ? resource_parse(resource, text, &pod->of[resource]) : NULL;
        if (expected) {
            return INVALID("JobSpecs[%zu].ResourceConfig.%s must be %s, not '%s'", index,
                           names[resource], expected, text);
        }
        given |= pod->of[resource] > 0;
    }
    if (*ecs_spec && given) {
        job_record_note(record, "JobSpecs[%zu].EcsSpec has no effect beside a ResourceConfig",
                        index);
    } else if (*ecs_spec && !ecs_spec_find(ecs_spec, pod)) {
        return INVALID("JobSpecs[%zu].EcsSpec '%s' is not one of ListEcsSpecs; a ResourceConfig "
                       "can ask for any size",
                       index, ecs_spec);
    }
    return NULL;
}

static json_int_t pods_of(const struct job_record *record, const char *types)
{
    json_int_t count = 0;
    const json_t *role;
    DLC_EACH (role, json_object_get(record->plan, "roles")) {
        count += dlc_is_among(dlc_text(role, "name"), types) ? dlc_integer(role, "count") : 0;
    }
    return count;
}

static json_t *read_role(struct job_record *record, const struct job_type *type, size_t index)
{
    json_t *spec = json_array_get(json_object_get(record->job, "JobSpecs"), index);
    trim_field(spec, "Type");
    const char *pod_type = dlc_text(spec, "Type");
    json_int_t count = dlc_integer(spec, "PodCount");
    if (!dlc_is_among(pod_type, type->pod_types)) {
        return INVALID("JobSpecs[%zu].Type is '%s', but a %s has only %s", index, pod_type,
                       type->name, type->pod_types);
    }
    if (pods_of(record, pod_type) > 0) {
        return INVALID("JobSpecs has the Type %s twice", pod_type);
    }
    if (count < 0 || count > PODS_MAX - pods_of(record, type->pod_types)) {
        return INVALID("JobSpecs[%zu].PodCount is %lld, but a job has from 1 to %d pods", index,
                       count, PODS_MAX);
    }
    struct amounts pod = {0};
    json_t *error = count ? read_amounts(record, spec, index, &pod) : NULL;
    if (error || count == 0) {
        return error;
    }
    char *name = alloc_copy(pod_type);
    text_lower(name);
    const char *command =
        dlc_text(*dlc_text(spec, "UserCommand") ? spec : record->job, "UserCommand");
    json_t *role = json_pack("{ss ss sI so}", "name", name, "type", pod_type, "count", count,
                             "command", with_unix_lines(command));
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        json_object_set_new(role, resource_name(resource), json_integer(pod.of[resource]));
    }
    json_array_append_new(json_object_get(record->plan, "roles"), role);
    free(name);
    return NULL;
}

static json_t *read_roles(struct job_record *record)
{
    trim_field(record->job, "JobType");
    const char *name = dlc_text(record->job, "JobType");
    const struct job_type *type = NULL;
    for (size_t i = 0; i < COUNT_OF(job_types); i++) {
        type = strcasecmp(name, job_types[i].name) == 0 ? &job_types[i] : type;
    }
    if (!type) {
        return INVALID("the JobType %s is not supported; only PyTorchJob and TFJob are", name);
    }
    job_record_set(record, "JobType", json_string(type->name));
    json_object_set_new(record->plan, "framework", json_string(type->framework));
    for (size_t i = 0; i < json_array_size(json_object_get(record->job, "JobSpecs")); i++) {
        json_t *error = read_role(record, type, i);
        if (error) {
            return error;
        }
    }
    return pods_of(record, "Master,Chief") > 1 ? INVALID("JobSpecs may have one Master or Chief")
           : pods_of(record, "Master,Chief,Worker") == 0
               ? INVALID("JobSpecs has no pod that trains; add a Worker")
               : NULL;
}

static json_t *add_variable(struct job_record *record, const char *name, const char *value)
{
    if (!*name || isdigit((unsigned char)*name) || name[strspn(name, NAME_CHARACTERS)]) {
        return INVALID("'%s' in Envs is no name for a variable: use letters, digits and _", name);
    }
    if (strncmp(name, "AIMASTER_", strlen("AIMASTER_")) == 0 ||
        strcmp(name, "CUDA_VISIBLE_DEVICES") == 0) {
        job_record_note(record, "Envs.%.100s has no effect here: it is the service's to set", name);
    } else {
        json_object_set_new(json_object_get(record->plan, "variables"), name, json_string(value));
    }
    return NULL;
}

static json_t *read_variables(struct job_record *record)
{
    json_t *error = NULL;
    json_t *envs = json_object_get(record->job, "Envs");
    for (void *at = json_object_iter(envs); at && !error; at = json_object_iter_next(envs, at)) {
        const char *name = json_object_iter_key(at);
        error = add_variable(record, name, dlc_text(envs, name));
    }
    const json_t *custom;
    DLC_EACH (custom, json_object_get(record->job, "CustomEnvs")) {
        error = error ? error
                      : add_variable(record, dlc_text(custom, "Key"), dlc_text(custom, "Value"));
    }
    /* some may be secret, so GetJob must not show them */
    json_object_del(record->job, "CustomEnvs");
    return error;
}

/* Adds a flag, and returns an error if `aimaster run` would refuse it. */
static json_t *add_flag(const struct queue *queue, struct job_record *record, const char *field,
                        json_t *flag)
{
    json_t *flags = json_object_get(record->plan, "flags");
    json_array_append_new(flags, flag);
    struct flag_review review = {.warnings = json_array()};
    char **words = subprocess_argv(flags);
    queue->config->review_flags(words, &review);
    const json_t *warning;
    DLC_EACH (warning, review.warnings) {
        job_record_note(record, "%s: %s", field, json_string_value(warning));
    }
    json_object_set_new(record->plan, "max_restarts", json_integer(review.max_restarts));
    json_t *error = review.error ? INVALID("%s: %s", field, review.error) : NULL;
    json_decref(review.warnings);
    free(review.error);
    free(words);
    return error;
}

static json_t *read_flags(const struct queue *queue, struct job_record *record)
{
    json_t *settings = json_object_get(record->job, "Settings");
    trim_field(settings, "Shell");
    const char *policy = dlc_text(record->job, "SuccessPolicy");
    const json_t *grace = json_object_get(settings, "TerminationGracePeriodSeconds");
    const char *arguments = dlc_text(settings, "ErrorMonitoringArgs");
    json_t *error = NULL;
    if (*policy) {
        error =
            add_flag(queue, record, "SuccessPolicy", json_sprintf("--success-policy=%s", policy));
    }
    if (!error && grace) {
        error = add_flag(queue, record, "Settings.TerminationGracePeriodSeconds",
                         json_sprintf("--grace-period=%lld", json_integer_value(grace)));
    }
    if (!error && json_object_get(settings, "EnableSanityCheck")) {
        error = add_flag(queue, record, "Settings.EnableSanityCheck",
                         json_string("--enable-sanity-check=True"));
    }
    if (*arguments && !json_object_get(settings, "EnableErrorMonitoringInAIMaster")) {
        job_record_note(record, "Settings.ErrorMonitoringArgs has no effect unless "
                                "EnableErrorMonitoringInAIMaster is true");
    } else if (!error && *arguments) {
        error = add_flag(queue, record, "Settings.ErrorMonitoringArgs",
                         json_sprintf("--error-monitoring-args=%s", arguments));
    }
    return error;
}

static json_t *read_priority(struct job_record *record, const json_t *body)
{
    json_t *given = json_object_get(body, "Priority");
    json_int_t priority = json_integer_value(given);
    if (!given) {
        return NULL;
    }
    if (priority < 1 || priority > PRIORITY_MAX) {
        return INVALID("Priority must be from 1 to %d, not %lld", PRIORITY_MAX, priority);
    }
    if (record->phase == JOB_RECORD_DELEGATED) {
        job_record_note(record,
                        "Priority has no effect in this resource group: Slurm does the queueing");
    }
    job_record_set(record, "Priority", json_integer(priority));
    return NULL;
}

static json_t *read_group(const struct queue *queue, struct job_record *record)
{
    trim_field(record->job, "ResourceId");
    const char *id = dlc_text(record->job, "ResourceId");
    json_t *partition = json_object_get(queue->partitions, id);
    if (*id && json_object_size(queue->partitions) == 0) {
        job_record_note(record, "ResourceId has no effect here: this machine is the only group");
    } else if (*id && !partition) {
        return INVALID("the ResourceId %s is no resource group here: leave it out for this "
                       "machine, or give the service a --slurm-group of that name",
                       id);
    }
    if (partition) {
        record->phase = JOB_RECORD_DELEGATED;
        json_object_set(record->plan, "partition", partition);
    }
    return NULL;
}

static json_t *check_limits(const struct queue *queue, const struct job_record *record)
{
    if (strlen(dlc_text(record->job, "DisplayName")) > NAME_MAX_BYTES) {
        return INVALID("DisplayName has at most %d bytes", NAME_MAX_BYTES);
    }
    if (dlc_integer(record->job, "JobMaxRunningTimeMinutes") < 0) {
        return INVALID("JobMaxRunningTimeMinutes must be 0, for no limit, or more");
    }
    char *reason = record->phase == JOB_RECORD_DELEGATED
                       ? slurm_check_job(record)
                       : capacity_check_job(&queue->capacity, record);
    json_t *error = reason ? INVALID("%s", reason) : NULL;
    free(reason);
    return error;
}

static void make_id(char id[JOB_RECORD_ID_SIZE])
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
    text_copy(id, JOB_RECORD_ID_SIZE, "dlc");
    for (size_t i = strlen(id); i + 1 < JOB_RECORD_ID_SIZE; i++) {
        id[i] = digits[randombytes_uniform(sizeof digits - 1)];
    }
}

json_t *submission_read(const struct queue *queue, json_t *body, struct job_record *out)
{
    *out = (struct job_record){
        .job = json_incref(body),
        .plan = json_pack("{s[] s[] s{} s[]}", "roles", "flags", "variables", "events")};
    json_t *error;
    if ((error = fields_filter_creation(body, out)) || (error = read_roles(out)) ||
        (error = read_variables(out)) || (error = read_flags(queue, out)) ||
        (error = read_group(queue, out)) || (error = read_priority(out, body)) ||
        (error = check_limits(queue, out))) {
        return error;
    }
    make_id(out->id);
    json_t *first = json_pack("{ss si so so}", "JobId", out->id, "Priority", 1, "GmtCreateTime",
                              dlc_time(time(NULL)), "RestartTimes",
                              json_sprintf("0/%lld", dlc_integer(out->plan, "max_restarts")));
    json_object_update_missing(out->job, first);
    json_decref(first);
    job_record_set_status(out, "Creating", "", "");
    return NULL;
}

json_t *submission_update(json_t *body, struct job_record *record)
{
    json_int_t before = dlc_integer(record->job, "Priority");
    json_t *error;
    if ((error = fields_filter_update(body, record)) || (error = read_priority(record, body))) {
        return error;
    }
    if (dlc_integer(record->job, "Priority") != before) {
        job_record_note(record, "Priority is now %lld", dlc_integer(record->job, "Priority"));
    }
    if (*dlc_text(body, "Description")) {
        job_record_set(record, "Description", json_string(dlc_text(body, "Description")));
    }
    return NULL;
}
