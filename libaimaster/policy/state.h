/* What the policy knows of a job. Others may read it; only policy/ writes it. */
#pragma once

#include <uthash.h>

#include "base/alloc.h"
#include "diagnosis/stall.h"
#include "job/gpu_reading.h"
#include "job/node_id.h"
#include "job/retries.h"
#include "job/role.h"
#include "job/rules.h"
#include "job/topology.h"

enum job_status {
    JOB_CREATING,
    JOB_RUNNING,
    JOB_RESTARTING,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_STOPPED
};

enum instance_state {
    INSTANCE_WAITING, /* to be started, by us or by its launcher */
    INSTANCE_STARTING,
    INSTANCE_RUNNING,
    INSTANCE_DEAD, /* failed, and not yet judged */
    INSTANCE_SUCCEEDED,
    INSTANCE_FAILED,
    INSTANCE_STOPPED,
};
#define INSTANCE_STATES (INSTANCE_STOPPED + 1)

enum rank_state { RANK_RUNNING, RANK_SUCCEEDED, RANK_FAILED, RANK_STOPPED };
enum incident_kind { INCIDENT_FAILURE, INCIDENT_HANG, INCIDENT_EXIT_HANG, INCIDENT_NODE_LOST };
enum remedy { REMEDY_NONE, REMEDY_RESTART_JOB, REMEDY_RESTART_INSTANCE, REMEDY_FAIL_JOB };

/* One process's bad end, or its uncaught error while it still lives. */
struct fault {
    struct instance *instance;
    int rank;       /* -1 if unknown */
    int exit_code;  /* -1 if unknown */
    uint64_t order; /* among the job's faults */
    uint64_t time_ms;
    bool dubious; /* died with no mark after a peer had: perhaps its launcher ended it */
    struct diagnosis diagnosis;
};

struct rank {
    int number;
    int pid;
    enum rank_state state;
    uint64_t step;
    bool numbered; /* `step` is the program's own, and not a count of this attempt's */
    struct fault *fault;

    uint64_t steps;      /* a count, whatever `step` is */
    uint64_t step_us;    /* medians over its last steps; 0 if unknown */
    uint64_t outside_us; /* the part of a step spent outside collectives */
    uint64_t judged_steps;
    int slow_rounds;
    double slowdown; /* once reported as a straggler: its time over its peers' */
    double cost;     /* and the share of the job's time that this wastes */
};

/* An agent's view of one attempt. Ages leave out the agent's own stalls. */
struct sample {
    bool fresh;                 /* there has been progress since the last sample */
    uint64_t idle_ms;           /* since the last sign of progress */
    uint64_t step_idle_ms;      /* since the last step, heartbeat or collective */
    uint64_t computing_idle_ms; /* since a rank last used the CPU outside a collective */
    uint64_t steps;
    uint64_t interval_ms; /* set by the program; else 0 */
    uint64_t section_ms;  /* the open section's timeout; else 0 */
    char section[48];
    bool serving;
    bool finished;         /* one of its ranks has finished training */
    uint64_t cpu_ms;       /* used so far by its processes that are alive */
    uint64_t memory_bytes; /* resident in them, shared pages counted in each */
};

/* What the stacks have shown of the present silence, under --job-hang-interval=auto. */
struct pause {
    uint64_t since_ms;   /* the progress that it follows */
    uint64_t allowed_ms; /* 0 until they have been taken */
    bool spins;          /* use of the CPU is no sign of work */
};

struct backoff {
    uint64_t next_delay_ms;
    uint64_t start_ms; /* when the next attempt may start */
};

enum node_state {
    NODE_ALIVE,
    NODE_SUSPECT, /* silent for half of --node-timeout */
    NODE_LEAVING, /* it alone was told to stop, so far */
};

/* --enable-sanity-check */
enum check { CHECK_PASSED, CHECK_DUE, CHECK_FAILED };

/* Where a node's instances can be reached. The policy only keeps it. */
struct endpoint {
    char *host; /* "" stands for the coordinator's */
    ARRAY(uint32_t) ports;
};

/* An agent. One that is lost is forgotten, and comes back as a stranger. */
struct node {
    struct node_id id;
    char name[72];
    char *logs;
    struct endpoint endpoint;
    bool supervises;  /* else it watches ranks that others start */
    bool hosts;       /* the coordinator is its child, so it can be paused but not lost */
    bool veteran;     /* it came with attempts of its own */
    int wanted;       /* the rank that it asked for; -1 for a spare */
    uint64_t command; /* a hash of the one that it runs; 0 until it has said hello to us */
    struct seat *seat;
    size_t present; /* instances whose processes it may hold */

    enum node_state state;
    bool strays;   /* it still runs attempts that the job has gone on without */
    bool departed; /* it was leaving, and has said goodbye */
    bool restored; /* known only from the journal */
    int hardware_faults;
    enum check check;
    uint64_t check_ms; /* when it is to be asked for next, or when it failed */
    char *check_failure;
    ARRAY(struct gpu_reading) gpus;
    uint64_t joined_ms;
    uint64_t heard_ms;
    uint64_t signalled_ms;
    uint64_t last_event; /* its events up to this one have been applied */
    UT_hash_handle hh;
};

/* One of a supervised job's --nnodes places, which any node may take. */
struct seat {
    int rank;
    struct node *node; /* NULL while it is vacant */
    char name[72];     /* of its last node; empty if it has had none */
    struct endpoint endpoint;
    bool ready;   /* its instances can be started */
    bool leaving; /* its node is */
    ARRAY(struct instance *) instances;
};

struct instance {
    char name[48];
    char role_name[32];
    const struct role *role;
    int rank; /* in a supervised job's topology */
    char node[72];
    struct seat *seat; /* NULL under preload only */
    struct node *host; /* NULL if it has none now */

    enum instance_state state;
    int attempt;    /* -1 before the first */
    uint64_t token; /* what this attempt's messages carry */
    int pid;
    int exit_code;  /* -1 if unknown */
    bool present;   /* this attempt's processes are not yet known to be gone */
    bool serving;   /* waits in Server.join */
    bool excused;   /* preload only: its launcher is about to end it, which is no fault */
    bool latecomer; /* preload only: it may belong to the launch that has just failed */
    bool evicted;   /* it was live when its node was told to stop */
    enum retries retries;

    /* Its last order, which is repeated until its agent shows that it has it. */
    int stop_signal; /* 0: it was to start */
    uint64_t kill_ms;
    uint64_t ordered_ms;
    bool seen; /* in the heartbeat that is being read */

    struct sample sample;
    uint64_t beats; /* heartbeats that showed new collectives or activity */
    uint64_t beat_ms;
    uint64_t sampled_ms;
    uint64_t started_ms;
    uint64_t progress_ms;
    uint64_t step_ms;
    uint64_t computing_ms;
    uint64_t finished_ms; /* NEVER while it trains */
    unsigned told;        /* enum told: what was said of its present silence */
    struct pause pause;

    struct backoff backoff;
    uint64_t restart_deadline_ms;
    struct fault *fault;
    uint64_t first_rank_end; /* the order of its first bad rank end; else NEVER */
    ARRAY(struct rank) ranks;
    UT_hash_handle hh;
};

struct culprit {
    char instance[48];
    char node[72];
    int rank; /* -1 if it has none */
    int attempt;
};

struct incident {
    enum incident_kind kind;
    enum remedy remedy;
    ARRAY(struct culprit) culprits;
    struct diagnosis diagnosis;
    int exit_code;
    uint64_t time_ms;
    uint64_t detection_ms; /* from the death, or the last sign of life, to the decision */
    bool counted;          /* against the same-error limit */
    bool examined;         /* stacks were taken for it */
    bool evicted;          /* a node was told to stop, which costs none of the limits */
    char *summary;
    char *details; /* lines, or empty */
    char *outcome; /* what was done about it, and why */
};

/* What the ranks' counters and stacks show. */
struct finding {
    ARRAY(struct culprit) culprits;
    char category[24];
    char fingerprint[9];
    char location[160];
    char *summary;
    char *details;
    bool own_doing; /* ranks disagree on what to call, or one finished early */
    enum stall stall;
};

enum inquiry_phase { INQUIRY_NONE, INQUIRY_SAMPLING, INQUIRY_COLLECTING };

/* A question put to the agents. There is one at a time. */
struct inquiry {
    enum inquiry_phase phase;
    enum incident_kind kind;
    struct instance *subject; /* NULL: the whole job */
    uint64_t id;
    uint64_t asked_ms;
    uint64_t deadline_ms;
};

enum action_kind {
    ACTION_START,    /* instance, node, id: the token */
    ACTION_STOP,     /* instance, node, id: the token; signal, grace_ms, text: why, or NULL */
    ACTION_SAMPLE,   /* id: answer with job_sampled */
    ACTION_COLLECT,  /* id, instance or NULL: answer with job_examined */
    ACTION_INCIDENT, /* id: its index, for job_incident */
    ACTION_NOTICE,   /* text */
    ACTION_FINISH,   /* the status is final and every process is gone */
    ACTION_PING,     /* node */
    ACTION_CHECK,    /* node, id: its last event; answer with job_node_checked */
    ACTION_DISMISS,  /* node; text: why; id: the status that it exits with */
};

struct action {
    enum action_kind kind;
    struct instance *instance;
    struct node_id node;
    bool repeated; /* a START or a STOP that is no new decision */
    uint64_t id;
    int signal;
    uint64_t grace_ms;
    char *text;
};

/* How often something has happened in the job. */
struct tally {
    char key[64];
    int count;
    UT_hash_handle hh;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, grouped by topic */
struct job {
    const struct rules *rules;
    uint64_t now_ms;
    uint64_t wall_ms;      /* set by the caller, only to date incidents */
    uint64_t event_age_ms; /* set by the caller while it gives an event that an agent had kept */
    ARRAY(struct action) actions;
    bool changed; /* more than steps and clocks; the caller clears it */

    enum job_status status;
    enum job_status outcome; /* JOB_CREATING until it is decided */
    int exit_code;
    char *reason;
    bool supervised;
    bool dismantling; /* every instance has been told to stop for good */
    uint64_t end_deadline_ms;
    uint64_t linger_ms; /* preload only: ranks may still come back until then */

    char *id;        /* --job-id; NULL until it is known */
    uint64_t run_id; /* for TORCHELASTIC_RUN_ID; 0 until the job first starts */
    struct topology topology;
    /* Set by the caller: those of the node that runs the coordinator, or NULL and 0. A node that
     * is left over from an earlier launch may say hello before it does. */
    const struct topology *expected_topology;
    uint64_t expected_command;
    struct node *nodes;
    uint64_t nodes_removed;
    ARRAY(struct seat) seats;   /* never moves, once made */
    ARRAY(struct node *) bench; /* supervising nodes with no seat */
    size_t seats_unready;
    size_t seats_leaving;
    uint64_t roll_call_ms;
    uint64_t vacancy_told_ms;
    size_t vacancies_told;

    ARRAY(struct instance *) instances;
    struct instance *by_name; /* preload only */
    size_t count[INSTANCE_STATES];
    size_t present;
    size_t trainers_busy; /* training instances that have yet to end */
    size_t trainers_done;
    size_t trainers_expected; /* preload only: by the launcher's variables */
    uint64_t absentee_deadline_ms;
    bool leader_done;

    int restarts;         /* of the whole job, whoever asked for them */
    int charged_restarts; /* those that count against the limit */
    uint64_t round;       /* grows whenever all instances start together */
    uint64_t round_ms;
    bool relaunched; /* preload only: the launcher has started the next round */
    bool uncounted;  /* preload only: that round is not in `restarts` yet */
    /* Preload only: when these really happened, which after an outage may be before our time 0. */
    int64_t round_at;   /* the round's first rank attached */
    int64_t bad_end_at; /* a rank last ended badly */
    int64_t restart_at; /* the fault behind the last restart */
    struct backoff backoff;
    uint64_t restart_deadline_ms;
    uint64_t scan_ms; /* no instance's restart needs attention before this */

    uint64_t watch_ms; /* no silence needs attention before this */
    unsigned told;     /* enum told: what was said of the job's present silence */
    struct pause pause;
    uint64_t progress_ms;    /* the latest of any instance */
    uint64_t section_ms;     /* when a section was last seen open */
    uint64_t longest_gap_ms; /* between signs of progress, once under way */
    bool learned;            /* enough of them have been seen */
    uint64_t straggler_ms;

    struct inquiry inquiry;
    uint64_t root_deadline_ms;
    uint64_t faults;
    uint64_t first_rank_end;          /* preload only: as in struct instance, for all ranks */
    struct finding *finding;          /* taken when the first victim showed itself */
    ARRAY(struct incident) incidents; /* the latest */
    size_t incidents_forgotten;
    struct tally *tallies;
};
