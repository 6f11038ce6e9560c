#include "diagnosis/hang/names.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PIECES = 12 };

void append(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char piece[2048];
    vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    char *longer = alloc_printf("%s%s", evidence_text(*text), piece);
    free(*text);
    *text = longer;
}

char *name_full(struct name name)
{
    const char *instance = evidence_text(name.subject->instance);
    const char *node = evidence_text(name.subject->node);
    if (name.rank >= 0) {
        return alloc_printf("%s (rank %d%s%s)", instance, name.rank, *node ? ", " : "", node);
    }
    return *node ? alloc_printf("%s (%s)", instance, node) : alloc_copy(instance);
}

int name_compare(struct name a, struct name b)
{
    if (a.rank != b.rank) {
        return (uint32_t)a.rank < (uint32_t)b.rank ? -1 : 1;
    }
    int order = strverscmp(evidence_text(a.subject->instance), evidence_text(b.subject->instance));
    return order ? order : (a.subject > b.subject) - (a.subject < b.subject);
}

static int compare(const void *a, const void *b)
{
    return name_compare(*(const struct name *)a, *(const struct name *)b);
}

void names_sort(struct names *names)
{
    if (!names->count) {
        return;
    }
    qsort(names->items, names->count, sizeof *names->items, compare);
    size_t kept = 1;
    for (size_t i = 1; i < names->count; i++) {
        if (name_compare(names->items[kept - 1], names->items[i]) != 0) {
            names->items[kept++] = names->items[i];
        }
    }
    names->count = kept;
}

char *names_list(struct names *names)
{
    names_sort(names);
    const struct name *items = names->items;
    bool one = names->count > 0 && items[0].rank >= 0;
    bool several = names->count > 1 && items[1].rank >= 0;
    char *text = alloc_copy(several ? "ranks " : one ? "rank " : "");
    size_t at = 0;
    for (size_t pieces = 0; at < names->count && pieces < MAX_PIECES; pieces++, at++) {
        struct name first = items[at];
        const char *comma = pieces ? ", " : "";
        if (first.rank < 0) {
            append(&text, "%s%s", comma, evidence_text(first.subject->instance));
            continue;
        }
        while (at + 1 < names->count && items[at + 1].rank >= 0 &&
               items[at + 1].rank - items[at].rank <= 1) {
            at++;
        }
        append(&text, "%s%d", comma, first.rank);
        if (items[at].rank != first.rank) {
            append(&text, "-%d", items[at].rank);
        }
    }
    if (at < names->count) {
        append(&text, " and %zu more", names->count - at);
    }
    return text;
}

const char *task_state_name(enum task_state state)
{
    switch (state) {
    case TASK_GONE:
        return "gone";
    case TASK_SLEEPING:
        return "sleeping";
    case TASK_RUNNING:
        return "running";
    case TASK_UNINTERRUPTIBLE:
        return "in uninterruptible sleep";
    case TASK_STOPPED:
        return "stopped";
    case TASK_UNKNOWN:
        break;
    }
    return "in an unknown state";
}
