#include <string.h>

#include "base/alloc.h"
#include "settings/settings.h"
#include "settings/variables.h"

#define NAMES_SHOWN 5

/* One setting that differs between `own` and `job`. Each is NULL where it is not set. */
struct difference {
    const Wire__Setting *own;
    const Wire__Setting *job;
    const Wire__Setting *previous;
    bool used;            /* the command uses it, on this node or in the job */
    bool previous_is_own; /* the previous job took its settings from this node */
};

static const Wire__Setting *find(const Wire__Settings *settings, const Wire__Setting *wanted)
{
    for (size_t i = 0; settings && i < settings->n_items; i++) {
        const Wire__Setting *setting = settings->items[i];
        if (setting->kind == wanted->kind && strcmp(setting->name, wanted->name) == 0) {
            return setting;
        }
    }
    return NULL;
}

static bool are_equal(const Wire__Setting *one, const Wire__Setting *other)
{
    return one && other ? one->hash == other->hash : one == other;
}

static const char *kind_text(Wire__Setting__Kind kind)
{
    return kind == WIRE__SETTING__KIND__VARIABLE    ? "the variable "
           : kind == WIRE__SETTING__KIND__FILE      ? "the file "
           : kind == WIRE__SETTING__KIND__DIRECTORY ? "the working directory"
                                                    : "the command";
}

static char *name_differences(const Wire__Settings *own, const Wire__Settings *job,
                              const Wire__Settings *previous,
                              bool (*counts)(const struct difference *))
{
    char *names = NULL;
    size_t count = 0;
    for (size_t i = 0; i < own->n_items + job->n_items; i++) {
        bool of_job = i >= own->n_items;
        const Wire__Setting *setting = of_job ? job->items[i - own->n_items] : own->items[i];
        const Wire__Setting *other = find(of_job ? own : job, setting);
        /* A file that only one side has is not counted. It may be an output, and if it is an input,
         * the command reports its absence itself. */
        if (other ? of_job || are_equal(setting, other)
                  : setting->kind != WIRE__SETTING__KIND__VARIABLE) {
            continue;
        }
        struct difference difference = {.own = of_job ? other : setting,
                                        .job = of_job ? setting : other,
                                        .previous = find(previous, setting),
                                        .used = setting->used || (other && other->used),
                                        .previous_is_own = previous && previous->node == own->node};
        if (counts(&difference) && ++count <= NAMES_SHOWN) {
            char *longer = alloc_printf("%s%s%s%s", names ? names : "", names ? ", " : "",
                                        kind_text(setting->kind), setting->name);
            free(names);
            names = longer;
        }
    }
    if (count > NAMES_SHOWN) {
        char *longer = alloc_printf("%s and %zu more", names, count - NAMES_SHOWN);
        free(names);
        names = longer;
    }
    return names;
}

/* A module that the script imports may read any variable. */
static bool may_matter(const struct difference *difference)
{
    return difference->used || (difference->own && difference->job &&
                                difference->own->kind == WIRE__SETTING__KIND__VARIABLE);
}

static bool is_used_variable(const struct difference *difference)
{
    const Wire__Setting *setting = difference->own ? difference->own : difference->job;
    return difference->used && setting->kind == WIRE__SETTING__KIND__VARIABLE;
}

static bool is_conflict(const struct difference *difference)
{
    return difference->own && difference->job && is_used_variable(difference) &&
           variable_is_hyperparameter(difference->own->name);
}

/* Machines and logins add variables of their own, so a variable that only one side has counts only
 * if the command uses it. So does any setting if the previous job took its settings from this node:
 * they then cannot show what is specific to the node. */
static bool is_change(const struct difference *difference)
{
    bool both_set = difference->own && difference->job;
    return are_equal(difference->own, difference->previous) &&
           (difference->used || (both_set && !difference->previous_is_own));
}

char *settings_conflicts(const Wire__Settings *own, const Wire__Settings *job)
{
    return name_differences(own, job, NULL, is_conflict);
}

char *settings_changes(const Wire__Settings *own, const Wire__Settings *job,
                       const Wire__Settings *previous)
{
    return name_differences(own, job, previous, is_change);
}

char *settings_differences(const Wire__Settings *own, const Wire__Settings *job)
{
    return name_differences(own, job, NULL, may_matter);
}

char *settings_variable_differences(const Wire__Settings *own, const Wire__Settings *job)
{
    return name_differences(own, job, NULL, is_used_variable);
}
