#include "agent/ranks/identity.h"

#include <jansson.h>
#include <string.h>

#include "base/text.h"
#include "job/launchers.h"
#include "wire/message.h"

struct environment identity_variables(const struct page *page)
{
    struct environment variables = {0};
    for (size_t at = 0; at < sizeof page->environment && page->environment[at];) {
        size_t length = strnlen(page->environment + at, sizeof page->environment - at);
        ARRAY_PUSH(variables, alloc_printf("%.*s", (int)length, page->environment + at));
        at += length + 1;
    }
    return variables;
}

int identity_number(const struct environment *variables, const char *name)
{
    const char *text = environment_get(variables, name);
    if (!text) {
        return -1;
    }
    char *end;
    long value = strtol(text, &end, 10);
    bool whole = end > text && !end[strspn(end, " \t\r\n")];
    return whole && value >= 0 && value < RANKS_MAX ? (int)value : -1;
}

static bool is_set_inside(const char *name, const struct environment *variables,
                          const struct environment *inherited)
{
    const char *value = environment_get(variables, name);
    const char *outer = environment_get(inherited, name);
    return value && (!outer || strcmp(value, outer) != 0);
}

static void copy_role(char target[32], const char *name)
{
    text_copy(target, 32, name ? name : "");
    text_lower(target);
}

static bool read_tf_config(const char *text, struct identity *out)
{
    json_t *config = json_loads(text, 0, NULL);
    const json_t *task = json_object_get(config, "task");
    const json_t *index = json_object_get(task, "index");
    struct identity found = *out;
    copy_role(found.role, json_string_value(json_object_get(task, "type")));
    json_int_t number = json_is_string(index) ? strtol(json_string_value(index), NULL, 10)
                                              : json_integer_value(index);
    struct topology topology = {0};
    const char *name;
    json_t *members;
    json_object_foreach(json_object_get(config, "cluster"), name, members)
    {
        struct topology_role role = {
            .count = (int)(json_array_size(members) + json_object_size(members))};
        copy_role(role.name, name);
        ARRAY_PUSH(topology.roles, role);
    }
    topology_sort(&topology);
    bool valid = role_name_is_valid(found.role) && number >= 0 && number < RANKS_MAX / 2;
    if (valid) {
        char *instance = alloc_printf("%s-%d", found.role, (int)number);
        struct assignment assignment;
        found.index = (int)number;
        found.world_size = topology_size(&topology);
        /* An evaluator is not in the cluster, and comes after it. */
        found.rank = topology_find(&topology, instance, &assignment)
                         ? assignment.rank
                         : found.world_size + found.index;
        found.trainers = topology_count_duty(&topology, DUTY_TRAIN);
        *out = found;
        free(instance);
    }
    free(topology.roles.items);
    json_decref(config);
    return valid;
}

static enum retries read_retries(const struct environment *variables)
{
    int used = identity_number(variables, "TORCHELASTIC_RESTART_COUNT");
    int allowed = identity_number(variables, "TORCHELASTIC_MAX_RESTARTS");
    if (used < 0 || allowed < 0) {
        return RETRIES_UNKNOWN;
    }
    return used < allowed ? RETRIES_LEFT : RETRIES_SPENT;
}

struct identity identity_read(const struct page *page, const struct environment *variables,
                              const struct environment *inherited)
{
    struct identity identity = {
        .rank = -1, .world_size = -1, .role = "worker", .retries = read_retries(variables)};
    int given_rank = page->rank;
    int given_size = page->world_size;
    bool given = given_rank >= 0 && given_rank < RANKS_MAX;
    if (!given && is_set_inside("TF_CONFIG", variables, inherited) &&
        read_tf_config(environment_get(variables, "TF_CONFIG"), &identity)) {
        return identity;
    }
    for (size_t i = 0; i < COUNT_OF(launchers) && identity.rank < 0; i++) {
        if (is_set_inside(launchers[i].mark, variables, inherited)) {
            identity.rank = identity_number(variables, launchers[i].rank);
            identity.world_size = identity_number(variables, launchers[i].size);
        }
    }
    if (identity.rank < 0) {
        identity.world_size = identity_number(variables, "WORLD_SIZE");
    }
    identity.rank = given ? given_rank : identity.rank;
    if (given_size > 0 && given_size <= RANKS_MAX) {
        identity.world_size = given_size;
    }
    identity.index = identity.rank < 0 ? 0 : identity.rank;
    identity.trainers =
        identity.world_size > identity.index ? identity.world_size : identity.index + 1;
    return identity;
}
