/* Ending an attempt: a signal to those who should hear it, the grace, then the whole tree. */
#include <signal.h>
#include <sys/socket.h>

#include "agent/internal.h"

#define CHECK_MS 5

static void add_ranks(const struct attempt *attempt, struct processes *targets)
{
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        struct process process;
        if (!member->ended && (!member->helper || member->steps > 0) &&
            proc_read(member->process.pid, &process) && process.start == member->process.start) {
            ARRAY_PUSH(*targets, process);
        }
    }
}

static bool holds(const struct processes *processes, pid_t pid)
{
    ARRAY_EACH (process, *processes) {
        if (process->pid == pid) {
            return true;
        }
    }
    return false;
}

/* A shell, or a program such as flock or time, which runs another and would die of the signal. */
static bool is_wrapper(const struct process *process, const struct processes *tree, int signal)
{
    bool runs_another = false;
    ARRAY_EACH (child, *tree) {
        runs_another |= child->parent == process->pid && child->state != 'Z' &&
                        !proc_same_program(child->pid, process->pid);
    }
    return proc_is_shell(process->pid) || (runs_another && !proc_handles(process, signal));
}

static bool is_loader_worker(const struct process *process)
{
    return !proc_is_shell(process->pid) && proc_same_program(process->pid, process->parent);
}

/* The topmost processes that are not wrappers, and the shells above them that
 * have a trap. The `tee` of a pipeline would die and take the output with it. */
static void add_topmost(const struct attempt *attempt, int signal, struct processes *targets)
{
    struct processes scan = proc_scan();
    struct processes tree = proc_tree(&scan, attempt->keeper);
    struct processes wrappers = {0};
    ARRAY_EACH (process, tree) {
        /* The keeper's other children are daemons that it has adopted. */
        bool first = attempt->pid ? process->pid == attempt->pid : process == tree.items;
        if (!first && (!holds(&wrappers, process->parent) || is_loader_worker(process))) {
            continue;
        }
        bool wrapper = is_wrapper(process, &tree, signal);
        if (wrapper) {
            ARRAY_PUSH(wrappers, *process);
        }
        if (proc_handles(process, signal) || (!wrapper && !proc_reads_pipe(process->pid))) {
            ARRAY_PUSH(*targets, *process);
        }
    }
    if (targets->count == 0 && wrappers.count > 0) {
        ARRAY_PUSH(*targets, wrappers.items[0]);
    }
    free(wrappers.items);
    free(tree.items);
    free(scan.items);
}

static struct processes find_targets(const struct attempt *attempt, int signal)
{
    struct processes targets = {0};
    add_ranks(attempt, &targets);
    if (targets.count == 0 && attempt->keeper > 0) {
        add_topmost(attempt, signal, &targets);
    }
    return targets;
}

void stop_pass_signal(struct attempt *attempt, int signal)
{
    struct processes targets = find_targets(attempt, signal);
    ARRAY_EACH (target, targets) {
        kill(target->pid, signal);
    }
    free(targets.items);
}

/* With no keeper above a rank, its children can only be found while it lives. */
static void note_strays(struct attempt *attempt)
{
    struct processes scan = proc_scan();
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        struct processes tree = proc_tree(&scan, member->ended ? 0 : member->process.pid);
        ARRAY_EACH (process, tree) {
            ARRAY_PUSH(attempt->strays, *process);
        }
        free(tree.items);
    }
    free(scan.items);
}

static void kill_all(struct attempt *attempt)
{
    attempt->killing = true;
    if (attempt->keeper_socket >= 0) {
        shutdown(attempt->keeper_socket, SHUT_WR);
    }
    if (attempt->tenure != TENURE_OWN) {
        note_strays(attempt);
    }
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        if (!member->ended && proc_is_alive(&member->process)) {
            kill(member->process.pid, SIGKILL);
        }
    }
    ARRAY_EACH (stray, attempt->strays) {
        if (proc_is_alive(stray)) {
            kill(stray->pid, SIGKILL);
        }
    }
}

/* A script's background jobs start with SIGINT ignored, and few trainers expect SIGHUP. */
static int signal_for(const struct process *target, int signal)
{
    bool heard = proc_handles(target, signal) && !proc_ignores(target, signal);
    return !heard && (proc_ignores(target, signal) || proc_handles(target, SIGTERM)) ? SIGTERM
                                                                                     : signal;
}

/* Whether it can save: by a handler, or by polling aimaster_should_stop. */
static bool is_prepared(const struct attempt *attempt, const struct process *target, int signal)
{
    const struct member *member;
    DL_SEARCH_SCALAR(attempt->members, member, process.pid, target->pid);
    return proc_handles(target, signal_for(target, signal)) || (member && member->page->polls_stop);
}

static void ask_to_stop(struct attempt *attempt, int signal)
{
    if (attempt->tenure != TENURE_OWN) {
        note_strays(attempt);
    }
    struct member *member;
    bool has_ranks = false;
    DL_FOREACH (attempt->members, member) {
        member->page->stop_requested = 1;
        has_ranks |= !member->ended;
    }
    /* While one rank saves, another's death would make their launcher kill it. */
    struct processes targets = find_targets(attempt, signal);
    bool saving = false;
    ARRAY_EACH (target, targets) {
        saving |= has_ranks && is_prepared(attempt, target, signal);
    }
    ARRAY_EACH (target, targets) {
        int chosen = signal_for(target, signal);
        if (!saving || proc_handles(target, chosen)) {
            kill(target->pid, chosen);
        }
        if (!saving || is_prepared(attempt, target, signal)) {
            kill(target->pid, SIGCONT); /* a stopped process cannot act on a signal */
            ARRAY_PUSH(attempt->signalled, *target);
        }
    }
    free(targets.items);
}

void stop_attempt(struct attempt *attempt, int signal, uint64_t grace_ms, const char *reason)
{
    if (attempt->gone || attempt->killing) {
        return;
    }
    uint64_t kill_ms = agent_now(attempt->agent) + (signal == SIGKILL ? 0 : grace_ms);
    if (!attempt->stopping) {
        attempt->stopping = true;
        attempt->kill_ms = kill_ms;
        if (reason && *reason && attempt->tenure == TENURE_GUEST) {
            member_tell(attempt->members, "is being ended", reason);
        }
        if (signal != SIGKILL) {
            ask_to_stop(attempt, signal);
        }
    } else if (kill_ms < attempt->kill_ms) {
        attempt->kill_ms = kill_ms;
    }
    if (signal == SIGKILL) {
        kill_all(attempt);
    } else {
        stop_check(attempt->agent);
    }
}

static bool is_still_saving(const struct attempt *attempt)
{
    ARRAY_EACH (target, attempt->signalled) {
        if (proc_is_alive(target)) {
            return true;
        }
    }
    return false;
}

void stop_check(struct agent *agent)
{
    uint64_t now_ms = agent_now(agent);
    bool waiting = false;
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (!attempt->stopping || attempt->killing) {
            continue;
        }
        if (now_ms >= attempt->kill_ms || !is_still_saving(attempt)) {
            kill_all(attempt);
        } else {
            waiting = true;
        }
    }
    if (waiting) {
        struct timeval pause = clock_timeval(CHECK_MS);
        evtimer_add(agent->stop_timer, &pause);
    }
}
