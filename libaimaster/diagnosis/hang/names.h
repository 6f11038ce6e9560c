/* How ranks and instances are named in messages. Each function that returns text returns a new
 * string. */
#pragma once

#include "diagnosis/evidence.h"

struct name {
    const struct evidence_subject *subject;
    int32_t rank; /* -1: it is named by its instance */
};

struct names {
    struct name *items;
    size_t count;
};

/* "worker-1 (rank 1, node-b)" */
char *name_full(struct name name);

/* Sorts them, and drops repeats. */
void names_sort(struct names *names);

/* "ranks 0-2, 5, ps-0", cut short if there are many. Sorts them. */
char *names_list(struct names *names);

/* By rank; those with none come last, by instance. */
int name_compare(struct name a, struct name b);

const char *task_state_name(enum task_state state);

/* Adds to a string from alloc(), or to NULL. For short texts only. */
void append(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));
