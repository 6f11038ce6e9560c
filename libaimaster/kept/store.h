/* The agent's side of its node's store. */
#pragma once

#include <sys/types.h>

#include "kept/process.h"

struct kept_store {
    struct kept_config config;
    char *name; /* of the socket that ranks connect to */
    int listener;
    struct kept_index *index;
    pid_t pid; /* 0 unless it runs */
    int socket;
};

/* Starts the store, and waits until it has loaded what an earlier run has left. Its warnings go to
 * standard error. Returns NULL, or a new string if the job must not start. */
char *kept_store_start(struct kept_store *store, const struct kept_config *config, int node_rank);

/* Replaces one that has died with an empty one. The ranks turn to it at their next snapshot. */
void kept_store_restart(struct kept_store *store);

/* Its next warning as a new string, or NULL. Never waits. */
char *kept_store_take_warning(struct kept_store *store);

/* Waits until it has removed the state or written it to disk, and says so on standard error. */
void kept_store_finish(struct kept_store *store, bool succeeded);
