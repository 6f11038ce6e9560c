/* What an instance's role means for the job. */
#pragma once

#include <stdbool.h>

enum duty { DUTY_TRAIN, DUTY_EVALUATE, DUTY_SERVE };

struct role {
    const char *name;
    enum duty duty;
    bool essential;        /* the others cannot go on without it, even in an Async job */
    const char *framework; /* the one that this role implies, or NULL */
};

/* Ends with a row that has no name. */
extern const struct role known_roles[];

/* A role that we do not know trains like a worker. */
const struct role *role_find(const char *name);

/* Whether this is the chief or the master. */
bool role_leads(const struct role *role);
