/* `aimaster serve`: the job API of PAI-DLC, as docs/serve.md describes it. */
#pragma once

#include <jansson.h>

#include "wire/address.h"

/* The result of checking a job's flags with the parser of `aimaster run`. */
struct flag_review {
    char *error;      /* a new string, or NULL */
    json_t *warnings; /* an array to append strings to */
    int max_restarts; /* of the whole job; 0 if they are off */
};

struct service_config {
    struct address listen;
    const char *state_dir;
    const char *capacity;      /* or NULL */
    char *const *slurm_groups; /* each RESOURCE_ID=PARTITION, or PARTITION */
    size_t slurm_group_count;
    /* `flags` are for `aimaster run`, and end with NULL. */
    void (*review_flags)(char *const *flags, struct flag_review *out);
};

/* Serves until it is signalled; jobs go on without it. Returns why it could not start, as a new
 * string, or NULL. */
char *service_run(const struct service_config *config);
