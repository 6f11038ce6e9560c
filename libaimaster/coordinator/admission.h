/* Refuses a node that is left over from an earlier launch, by comparing its settings with the
 * job's. The job's settings are node 0's, or those of the first node to join a separate
 * coordinator. */
#pragma once

#include <stdbool.h>

#include "policy/step.h"
#include "settings/settings.h"

struct coordinator;

/* A node of an earlier job that came to a separate coordinator before any new node did. */
struct early_node {
    struct node_id id;
    Wire__Settings *own;
    Wire__Settings *previous;
};

struct admission_state {
    Wire__Settings *settings; /* the job's, or NULL */
    uint64_t launched_ms;     /* on the monotonic clock */
    bool provisional;         /* `settings` are an earlier job's, brought by an early node */
    ARRAY(struct early_node) early_nodes;
    bool *rank_is_claimed; /* by a node that has joined and is of this launch */
    bool warned;
};

enum admission_verdict {
    ADMISSION_PASS, /* pass it to the policy, which may still refuse it */
    ADMISSION_WAIT, /* send no answer; the agent repeats its Hello */
    ADMISSION_REFUSE,
};

void admission_init(struct coordinator *self);
void admission_free(struct admission_state *admission);

/* With ADMISSION_REFUSE, *reason is a new string, and the job no longer has the node. */
enum admission_verdict admission_check(struct coordinator *self, const struct node_id *from,
                                       const Wire__Hello *hello, char **reason);

/* Call once the policy has accepted the node. */
void admission_note_joined(struct coordinator *self, const struct node_id *from,
                           const Wire__Hello *hello);
