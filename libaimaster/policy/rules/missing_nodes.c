#include "policy/rules/missing_nodes.h"

#include <stdio.h>

#define FIRST_NOTICE_MS SECONDS(2)
#define REMINDER_MS SECONDS(60)
#define RUNS_NAMED 20 /* ranges of ranks in one notice */

/* As in "1 (gpu-07), 3-5". Returns how many there are. */
static size_t list_empty_slots(const struct job *job, FILE *out)
{
    const struct slot *slots = job->cluster.slots.items;
    size_t empty = 0;
    size_t runs = 0;
    for (size_t first = 0, last = 0; first < job->cluster.slots.count; first = ++last) {
        if (slots[first].node) {
            continue;
        }
        while (!*slots[first].name && last + 1 < job->cluster.slots.count &&
               !slots[last + 1].node && !*slots[last + 1].name) {
            last++;
        }
        empty += last - first + 1;
        if (++runs > RUNS_NAMED) {
            fputs(runs == RUNS_NAMED + 1 ? " and others" : "", out);
            continue;
        }
        fprintf(out, "%s%zu", runs > 1 ? ", " : "", first);
        if (last > first) {
            fprintf(out, "-%zu", last);
        } else if (*slots[first].name) {
            fprintf(out, " (%s)", slots[first].name);
        }
    }
    return empty;
}

static char *describe_empty_slots(const struct job *job, size_t *empty)
{
    char *list;
    FILE *out = open_memstream(&list, &(size_t){0});
    *empty = list_empty_slots(job, out);
    fclose(out);
    char *text = *empty ? alloc_printf("node%s %s %s missing", *empty == 1 ? "" : "s", list,
                                       *empty == 1 ? "is" : "are")
                        : NULL;
    free(list);
    return text;
}

char *missing_nodes_text(const struct job *job)
{
    return describe_empty_slots(job, &(size_t){0});
}

void missing_nodes_tick(struct job *job)
{
    if (job->cluster.slots_unready == 0 || job->counts.in[INSTANCE_WAITING] == 0 ||
        job_is_decided(job)) {
        job->cluster.missing_told_ms = job->now_ms;
        job->cluster.missing_told = 0;
    }
    uint64_t since_ms = job->now_ms - job->cluster.missing_told_ms;
    if (since_ms < FIRST_NOTICE_MS) {
        return;
    }
    size_t empty;
    char *text = describe_empty_slots(job, &empty);
    if (text && (empty != job->cluster.missing_told || since_ms >= REMINDER_MS)) {
        job_notice(job, alloc_printf("waiting for %zu of %zu nodes: %s", empty,
                                     job->cluster.slots.count, text));
        job->cluster.missing_told_ms = job->now_ms;
        job->cluster.missing_told = empty;
    }
    free(text);
}
