/* The variables that an instance starts with. */
#pragma once

#include "agent/addresses.h"

/* NAME=value strings, and then NULL, which `count` leaves out. */
struct environment {
    char **items;
    size_t count;
};

struct environment_order {
    const struct topology *topology;
    struct assignment assignment;
    const char *instance;
    unsigned attempt;
    unsigned max_restarts;
    const struct addresses *addresses;
    uint64_t run_id;
    bool keeps_tf_config;
    const char *address;
    const char *agent; /* its socket's name */
    const char *run_dir;
    const char *preload;
};

/* Ours, plus the framework's and the job's variables. */
struct environment environment_build(const struct environment_order *order);
void environment_free(struct environment *environment);

/* NULL if it is not set. */
const char *environment_get(const struct environment *environment, const char *name);
