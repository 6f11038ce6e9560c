/* What the files of agent/ ask of one another. */
#pragma once

#include <sys/resource.h>
#include <utlist.h>

#include "agent/agent.h"
#include "agent/attempt.h"
#include "agent/gpu/gpu.h"
#include "agent/identity.h"
#include "agent/input.h"
#include "agent/outbox.h"
#include "agent/ports.h"
#include "agent/targets.h"
#include "agent/writes.h"
#include "base/clock.h"
#include "base/rate.h"
#include "wire/channel.h"

/* How long a dead rank's story is kept for a coordinator that has yet to answer. */
#define UNTOLD_MS SECONDS(2)

/* As PyTorch names the process. */
#define LOADER_WORKER_NAME "pt_data_worker"

/* A process that has handed its page over. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): few, and grouped by topic */
struct member {
    struct member *prev, *next;
    struct attempt *attempt;
    struct identity identity;
    struct process process;
    struct process launcher; /* of it and other ranks of its attempt; else its pid is 0 */

    struct page *page;

    int pidfd;     /* -1 if it has ended, or the kernel has none */
    int stderr_fd; /* -1 unless we may have to tell it why it is ended */
    struct event *death;
    bool helper; /* another process has its rank, as a loader worker's parent does */
    bool ended;
    uint64_t attached_ms;
    uint64_t ended_ms;
    bool warned; /* that it runs unprotected */

    /* What the coordinator has been told. */
    bool announced;
    uint64_t announcement; /* the number of that event */
    bool known_before;     /* a coordinator had had it when we last connected */
    bool end_told;
    uint64_t farewell; /* the number of that event */
    uint32_t error_told;

    /* The counters when they were last read. */
    uint64_t step;
    uint64_t steps;
    uint64_t activity;
    uint64_t collectives;
    uint64_t cpu_ms;

    /* For outcome.c. */
    char *program;  /* as a script would name it; NULL unless a script runs it */
    bool preempted; /* it has handled a SIGTERM that was not ours */
    uint32_t sigterms;
    uint64_t sigterm_ms;
    uint64_t sigterm_steps;
    bool under_timeout; /* SIGTERM from timeout(1) ends its time budget */
    bool ending_seen;
    uint64_t wrote_at_exit_ms; /* when it last wrote after its script had ended, or 0 */

    /* For saving.c. */
    struct writes writes;
    bool writes_known;
    uint32_t http_sent;
    uint8_t save_events;
    uint64_t sampled_steps;
    uint32_t failures_seen;     /* its collectives that had thrown, at the last sample */
    uint32_t failures_outlived; /* and before its last step */
    uint64_t save_cpu_ms;
    uint64_t computed_ms;
};

struct examination;

struct agent {
    const struct agent_config *config;
    struct event_base *base;
    struct console *console; /* NULL, as is `disk`, unless we start instances */
    struct writer *disk;
    struct input *input;
    struct awake_clock clock;
    struct event *stop_timer;
    struct attempt *attempts;
    struct examination *examinations;
    struct rlimit open_files;
    int exit_code;
    int stop_signal; /* the one that told us to stop, or 0 */
    bool disk_trouble_told;
    bool waiting_told;
    bool silence_told;
    bool where_told;
    bool ending;      /* the job, with no coordinator */
    uint64_t well_ms; /* when the job last trained with no failure */
    uint64_t busy_ms; /* when something of the job was last alive here */
    uint64_t scan_ms;
    uint64_t run_id;              /* of the job whose orders it has had, or 0 */
    Wire__Settings *job_settings; /* of the last job that it joined, or NULL */
    uint64_t epoch;               /* of the latest coordinator that it has heard from */

    char *address;
    char *socket_name;
    int listener;
    struct event *knock;
    struct caller *callers;
    struct ports ports;
    struct gpus *gpus;
    uint64_t checked_event; /* the number of our last CHECKED */

    struct channel *channel;
    struct outbox outbox;
    struct event *flush;
    pid_t coordinator_pid;
    uint64_t coordinator_due_ms; /* when it is to be started again, or NEVER */
    bool connected;
    bool linked;    /* welcomed on this connection */
    bool welcomed;  /* ever, so that it has the rules */
    char *refusal;  /* preload only: why no rank is watched, or NULL */
    bool finished;  /* its part in the job has ended */
    bool abandons;  /* it leaves ranks behind, which will start another agent */
    bool dismissed; /* but the job has not */
    bool orphaned;  /* its coordinator is gone for good */
    uint64_t heard_ms;
    uint64_t greeting_ms;
    uint64_t heartbeat_ms;
    uint64_t signalled_ms;

    struct rate messages;
    uint32_t dropped_messages; /* that the coordinator has not been told of */
    uint32_t dropped_pages;
    uint64_t drops_told_ms;

    /* From the coordinator's rules. */
    unsigned hang_signals;
    unsigned max_job_restarts;
    uint64_t shortest_interval_ms;
    uint64_t grace_ms;
    uint64_t restart_timeout_ms;
    uint64_t node_timeout_ms;
    struct keywords retryable;
    struct keywords fatal;
};

/* agent.c */
uint64_t agent_now(struct agent *agent);
void agent_exit(struct agent *agent, int exit_code);
void agent_check_disk(struct agent *agent);

/* Every process that could be the job's. free() the items. */
struct processes agent_scan(const struct agent *agent);

/* host.c: the coordinator as our child. */
bool host_start(struct agent *agent);
void host_reap(struct agent *agent, pid_t pid, int status);
void host_tick(struct agent *agent);
void host_collect(struct agent *agent);

/* leave.c: when the agent is done, if the coordinator does not say. */
void leave_on_signal(struct agent *agent, int signal);
void leave_orphaned(struct agent *agent, const char *why);
void leave_tick(struct agent *agent, uint64_t now_ms);

/* greeting.c */
void greeting_send(struct agent *agent);
void greeting_welcomed(struct agent *agent, const Wire__Welcome *welcome);
void greeting_refused(struct agent *agent, uint64_t token, const char *reason);
void greeting_say_where(struct agent *agent); /* once: where the logs and the report are */
void greeting_free(struct agent *agent);

/* link.c */
void link_open(struct agent *agent);
void link_close(struct agent *agent);
void link_tick(struct agent *agent);
void link_send_event(struct attempt *attempt, Wire__Event *event,
                     const struct diagnosis *diagnosis);
void link_post(struct agent *agent, Wire__Event *event); /* of no attempt */
void link_warn(struct agent *agent, char *text); /* in the console and the report; takes `text` */
void link_flush(struct agent *agent);

/* With `only`, its sample is an event, and so is sure to arrive. */
void link_send_heartbeat(struct agent *agent, const struct attempt *only, uint64_t answers);

#define WIRE_EVENT(KIND, ...)                                                                      \
    (&(Wire__Event){.base = PROTOBUF_C_MESSAGE_INIT(&wire__event__descriptor),                     \
                    .kind = WIRE__EVENT__KIND__##KIND,                                             \
                    __VA_ARGS__})

/* orders.c */
void orders_obey(struct agent *agent, const Wire__Orders *orders);

/* stop.c: `grace_ms` is for processes that are idle. One that is saving gets --grace-period,
 * unless the signal is SIGKILL and there is no grace. */
void stop_attempt(struct attempt *attempt, int signal, uint64_t grace_ms, const char *reason);
void stop_check(struct agent *agent);

/* kill.c */
void kill_note_descendants(struct attempt *attempt, const struct processes *tree);
/* `fate` is as in "was killed". */
void kill_warn_of_cut_saves(struct attempt *attempt, const char *fate, bool saving);
void kill_attempt(struct attempt *attempt, const struct processes *tree);

/* leftovers.c: to be called every tick after the command has succeeded. */
bool leftovers_have_had_their_time(struct attempt *attempt);

/* outcome.c */
void outcome_note_sigterm(struct member *member);
int outcome_exit_code(const struct attempt *attempt); /* once it has a status */
void outcome_explain(struct attempt *attempt);        /* warns of what its exit code hides */
void outcome_note_attach(struct member *member);
void outcome_note_successor(struct attempt *attempt,
                            pid_t pid); /* before its forerunner is freed */
void outcome_warn_of_teardown(const struct member *member);
int member_exit_code(const struct member *member); /* -1 if it has left none */

/* attach.c */
bool attach_listen(struct agent *agent);
void attach_accept(struct agent *agent);
void attach_stop_listening(struct agent *agent);
void attach_close(struct agent *agent);

/* member.c: takes the page and the descriptor. */
void member_new(struct attempt *attempt, const struct identity *identity, pid_t pid,
                struct page *page, int stderr_fd);
void member_free(struct member *member);
void member_close_files(struct member *member);
void member_tell(struct member *member, const char *what, const char *why);
bool member_has_error(const struct member *member);
bool member_is_in_collective(const struct member *member);
void members_poll(struct agent *agent);

/* For a coordinator that may have missed them. `received` is the last event that one is known to
 * have. */
void members_announce_again(struct agent *agent, uint64_t received, bool stranger);

/* cause.c */
void cause_of_member(const struct member *member, struct diagnosis *out);
void cause_of_attempt(const struct attempt *attempt, struct diagnosis *out);

/* progress.c */
void progress_begin(struct attempt *attempt);
void progress_read(struct attempt *attempt);
void progress_mark(struct attempt *attempt, enum hang_signal signal);
void progress_mark_at(struct attempt *attempt, enum hang_signal signal, uint64_t time_ms);
void progress_excuse_silence(struct attempt *attempt);
uint64_t progress_total_steps(const struct attempt *attempt);
Wire__Sample *progress_sample(struct attempt *attempt);
void progress_sample_free(Wire__Sample *sample);
const struct page_section *progress_open_section(const struct page *page);

/* usage.c: scans if it is time to, or with `now` unless it just has. */
void usage_scan(struct agent *agent, bool now);

static inline uint64_t growth(uint64_t before, uint64_t after)
{
    return after > before ? after - before : 0;
}

/* Whether that much I/O, or that much processor time, is work and not background noise. */
bool is_traffic(uint64_t bytes, uint64_t span_ms);
bool is_computing(uint64_t cpu_ms, uint64_t span_ms);

/* examine.c */
void examine(struct agent *agent, const Wire__Request *request);
void examine_cancel(struct agent *agent);
