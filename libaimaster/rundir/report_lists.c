/* The report's long lists, printed with one entry a line. Building Jansson objects for 100,000
 * ranks would take a second and several hundred megabytes each time. */
#include <inttypes.h>
#include <stdio.h>
#include <stdio_ext.h>

#include "base/text.h"
#include "rundir/report.h"

struct list {
    FILE *out;
    bool begun;
    char node[72]; /* the last node's name, which the next entry likely shares */
    char *quoted_node;
};

static void begin_list(struct list *list, const char *key)
{
    fprintf(list->out, ",\n \"%s\": [", key);
    list->begun = false;
}

static FILE *next_entry(struct list *list)
{
    fputs(list->begun ? ",\n  " : "\n  ", list->out);
    list->begun = true;
    return list->out;
}

static void end_list(const struct list *list)
{
    fputs(list->begun ? "\n ]" : "]", list->out);
}

/* The only free text here, which was cleaned when the node joined. */
static const char *quote_node(struct list *list, const char *name)
{
    if (!list->quoted_node || strcmp(name, list->node) != 0) {
        json_t *string = json_string(name);
        free(list->quoted_node);
        list->quoted_node = string ? json_dumps(string, JSON_ENCODE_ANY) : alloc_copy("\"\"");
        json_decref(string);
        TEXT_COPY(list->node, name);
    }
    return list->quoted_node;
}

static void put_count(FILE *out, const char *before, int count)
{
    fputs(before, out);
    if (count < 0) {
        fputs("null", out);
    } else {
        fprintf(out, "%d", count);
    }
}

static void put_node(struct list *list, int rank, const char *name, const char *state)
{
    put_count(next_entry(list), "{\"rank\": ", rank);
    fprintf(list->out, ", \"name\": %s, \"state\": \"%s\"}", quote_node(list, name), state);
}

static void put_instance(struct list *list, const struct instance *instance)
{
    fprintf(next_entry(list),
            "{\"name\": \"%s\", \"role\": \"%s\", \"restarts\": %d, \"attempt\": %d, \"state\": "
            "\"%s\", \"node\": %s",
            instance->name, instance->role_name, instance->attempt > 0 ? instance->attempt : 0,
            instance->attempt, instance_state_name(instance->state),
            quote_node(list, instance->node_name));
    put_count(list->out, ", \"pid\": ", instance->pid ? instance->pid : -1);
    put_count(list->out, ", \"exit_code\": ", instance->exit_code);
    fputc('}', list->out);
}

static void put_rank(struct list *list, const struct instance *instance, const struct rank *rank)
{
    fprintf(next_entry(list),
            "{\"rank\": %d, \"instance\": \"%s\", \"step\": %" PRIu64
            ", \"pid\": %d, \"state\": \"%s\"",
            rank->number, instance->name, rank->step > INT64_MAX ? INT64_MAX : rank->step,
            rank->pid, rank_state_name(rank->state));
    if (rank->slowdown > 0) {
        json_t *straggler = json_pack("{sf sf}", "slowdown", rank->slowdown, "cost", rank->cost);
        fputs(", \"straggler\": ", list->out);
        json_dumpf(straggler ? straggler : json_null(), list->out,
                   JSON_REAL_PRECISION(9) | JSON_ENCODE_ANY);
        json_decref(straggler);
    }
    fputc('}', list->out);
}

static bool put_archived(void *list, size_t index, struct bytes row, const char *entry)
{
    (void)index, (void)row;
    fputs(entry, next_entry(list));
    return true;
}

bool report_put_lists(FILE *out, const struct job *job, const struct report_frame *frame)
{
    __fsetlocking(out, FSETLOCKING_BYCALLER);
    struct list list = {.out = out};
    begin_list(&list, "incidents");
    bool whole = archive_each(&frame->archive, job, put_archived, &list);
    ARRAY_EACH (incident, job->incidents) {
        char *entry = report_incident_text(incident);
        fputs(entry, next_entry(&list));
        free(entry);
    }
    end_list(&list);

    begin_list(&list, "nodes");
    ARRAY_EACH (slot, job->cluster.slots) {
        put_node(&list, slot->rank, slot->name, report_slot_state(slot));
    }
    for (const struct node *node = job->cluster.nodes; node; node = node->hh.next) {
        if (!node->slot) {
            put_node(&list, -1, node->name, report_node_state(node));
        }
    }
    end_list(&list);

    begin_list(&list, "instances");
    ARRAY_EACH (instance, job->instances) {
        put_instance(&list, *instance);
    }
    /* A job that is about to be resumed keeps its attempts. */
    const json_t *earlier =
        job->instances.count ? NULL : json_object_get(frame->previous, "instances");
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        json_dumpf(json_array_get(earlier, i), next_entry(&list), JSON_ENCODE_ANY);
    }
    end_list(&list);

    begin_list(&list, "ranks");
    ARRAY_EACH (instance, job->instances) {
        ARRAY_EACH (rank, (*instance)->ranks) {
            put_rank(&list, *instance, rank);
        }
    }
    end_list(&list);
    free(list.quoted_node);
    return whole;
}
