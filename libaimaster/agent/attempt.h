/* One start of an instance, from its keeper's birth to its keeper's end. */
#pragma once

#include "agent/chatter.h"
#include "agent/environment.h"
#include "agent/launcher_hold.h"
#include "agent/output.h"
#include "agent/progress.h"
#include "agent/saving.h"
#include "agent/transfers.h"

enum tenure {
    TENURE_OWN,    /* we started it */
    TENURE_GUEST,  /* preload only: one rank, started by someone else */
    TENURE_REMOTE, /* ranks that a launcher started here, for an instance on another node */
};

enum stop_phase {
    STOP_HOLDING, /* the signal waits for a save to finish */
    STOP_SIGNALLED,
    STOP_CLEANING_UP, /* all are killed but those that remove shared memory */
    STOP_KILLED,
};

struct stop {
    enum stop_phase phase;
    int signal;
    uint64_t idle_grace_ms; /* after the signal, for processes that are not saving */
    uint64_t steps;         /* of all its ranks, when the stop began */
    bool keeps_leftovers;   /* its command had succeeded, and what that left gets the grace */
    bool saving;            /* at the last look */
    uint64_t began_ms;
    uint64_t signalled_ms;
    uint64_t killed_ms;
    struct processes awaited;  /* trainers that handle the signal */
    struct processes relayed;  /* those of them that a script may signal itself */
    struct processes deferred; /* get the signal once those are gone */
    struct processes scripts;  /* shells with a trap, which are waited for last */
};

struct attempt {
    struct attempt *prev, *next;
    struct agent *agent;
    char instance[48];
    uint64_t token;
    const struct role *role;
    struct member *members;
    struct progress progress;
    struct chatter chatter;
    struct transfers transfers;
    struct saving saving;
    uint64_t oom_kills; /* the cgroup's count when it began */
    uint64_t alive_ms;  /* not our own: when it was last seen */
    enum tenure tenure;
    bool refused;
    bool gone;

    /* Of an attempt of our own. */
    int default_rank;
    struct environment environment;
    struct output *output;
    uint64_t keeper_start;
    pid_t keeper;
    int keeper_socket;
    struct event *keeper_news;
    bool keeper_killed;
    pid_t pid;
    char *script;        /* of its first process, if that is a shell and has ranks */
    bool under_launcher; /* its first process only runs its ranks */
    struct {
        char *program; /* NULL if there is none */
        int rank;
        int exit_code;
    } abandoned;   /* a rank that failed, after which the script went on to another program */
    int status;    /* -1 until its first process has exited */
    int exit_code; /* -1 until it is over: the status, corrected by how its ranks ended */
    uint64_t exited_ms;
    uint64_t idle_since_ms; /* since when it has had neither a first process nor a rank */
    bool leftovers_told;
    struct warm *warm; /* NULL unless it may have a standby */

    bool stopping;
    bool killing;
    Wire__Stop ordered; /* what the coordinator has stopped it for */
    uint64_t kill_ms;
    struct stop stop;
    struct launcher_hold hold;
    struct processes strays; /* descendants of a rank that is not our child */
};

struct attempt *attempt_new(struct agent *agent, enum tenure tenure, const char *instance,
                            uint64_t token);
struct attempt *attempt_find(struct agent *agent, const char *instance, uint64_t token);
void attempt_free(struct attempt *attempt);

/* Starts the command in the attempt's environment. Frees `earlier`, the instance's
 * last attempt here, which is gone; it may be NULL. */
void attempt_launch(struct attempt *attempt, struct attempt *earlier);

/* Its processes in a scan, without its keeper. free() the items. */
struct processes attempt_tree(const struct attempt *attempt, const struct processes *scan);

/* Tells the coordinator that nothing of it is left. */
void attempt_declare_gone(struct attempt *attempt);

void attempts_tick(struct agent *agent);

/* A child of ours has been reaped, which may have been a keeper. */
void attempts_reap(struct agent *agent, pid_t pid, bool killed);

/* Signals every process of the job on this node, but not their keepers. */
void attempts_signal(const struct agent *agent, int signal);
