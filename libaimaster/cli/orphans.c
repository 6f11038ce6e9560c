#include "cli/orphans.h"

#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "agent/name.h"
#include "base/clock.h"
#include "base/proc/file.h"
#include "base/text.h"
#include "cli/commands.h"

#define MEMFD_PREFIX "/memfd:aimaster:" /* see worker/handover.c */
#define POLL_NS 2000000
#define NAMED_MAX 8

struct program_name {
    char name[32];
};

static struct program_name program_of(pid_t pid)
{
    struct program_name program = {""};
    struct process process;
    if (proc_read(pid, &process)) {
        process.name[strcspn(process.name, "\n")] = '\0';
        TEXT_COPY_CLEAN(program.name, process.name);
    }
    return program;
}

/* The memfd that a rank shares with its agent has the agent's name in its own. */
static bool read_agent_from_page(pid_t pid, struct agent_identity *out)
{
    char *maps = proc_contents(NULL, "%d/maps", pid);
    bool found = false;
    for (const char *at = maps; at && !found && (at = strstr(at, MEMFD_PREFIX));) {
        at += strlen(MEMFD_PREFIX);
        found = agent_name_parse(at, out);
    }
    free(maps);
    return found;
}

static bool has_variable(pid_t pid, const char *name)
{
    char *value = proc_variable(pid, name);
    bool found = value != NULL;
    free(value);
    return found;
}

/* Whether the process has inherited the name of a dead agent of this job. If so, sets *agent to
 * that. /proc/PID/maps is slow, so it is read only if the process seems to have overwritten its
 * environment. */
static bool names_dead_agent(pid_t pid, const struct agent_identity *self,
                             struct agent_identity *agent)
{
    char *name = proc_variable(pid, "AIMASTER_AGENT");
    bool named = name ? has_variable(pid, "AIMASTER_INSTANCE") && agent_name_parse(name, agent)
                      : !has_variable(pid, "PATH") && read_agent_from_page(pid, agent);
    free(name);
    return named && agent->host == self->host &&
           (agent->run_dir == self->run_dir || agent->launch == self->launch) &&
           !proc_is_alive(&agent->process);
}

/* When a process of an instance loses its parent, it is reparented to the keeper, or else to an
 * ancestor of the agent. A job that the instance submitted to a scheduler inherits the agent's name
 * too, but its parent started later than the agent. */
static bool was_reparented(const struct process *process, const struct agent_identity *agent)
{
    struct process parent;
    return process->start >= agent->process.start && proc_read(process->parent, &parent) &&
           (parent.start <= agent->process.start ||
            strcmp(program_of(parent.pid).name, "aim-keeper") == 0);
}

/* Each instance runs in its own sessions. While a session's leader lives, only the leader is
 * checked, so the children of a user's shell that has exported AIMASTER_AGENT are spared. */
static bool represents_its_session(pid_t pid)
{
    pid_t session = getsid(pid);
    struct process leader;
    return session > 0 && session != getsid(0) &&
           (session == pid || !proc_read(session, &leader) || leader.state == 'Z');
}

/* It is stopped first, so that it starts no child that we would miss. */
static void add(struct processes *orphans, const struct process *process)
{
    ARRAY_EACH (known, *orphans) {
        if (known->pid == process->pid) {
            return;
        }
    }
    if (process->pid != getpid() && !proc_descends_from(getpid(), process->pid) &&
        proc_is_alive(process)) {
        kill(process->pid, SIGSTOP);
        ARRAY_PUSH(*orphans, *process);
    }
}

/* Most processes cost one system call here, where proc_scan would read a file for each. */
static void add_by_agent_name(struct processes *orphans, const struct agent_identity *self)
{
    struct proc_numbers pids = proc_list(".");
    ARRAY_EACH (pid, pids) {
        struct process process;
        struct agent_identity agent;
        if (represents_its_session(*pid) && proc_read(*pid, &process) &&
            names_dead_agent(*pid, self, &agent) && was_reparented(&process, &agent)) {
            add(orphans, &process);
        }
    }
    free(pids.items);
}

/* Adds the orphans' children and the rest of their sessions, whatever their environment. */
static void add_relatives(struct processes *orphans)
{
    struct processes scan = proc_scan();
    for (size_t i = 0; i < orphans->count; i++) {
        pid_t pid = orphans->items[i].pid;
        pid_t session = getsid(pid);
        ARRAY_EACH (process, scan) {
            if (process->parent == pid || (session > 0 && getsid(process->pid) == session)) {
                add(orphans, process);
            }
        }
    }
    free(scan.items);
}

static void announce(const struct processes *orphans)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs("killing what an earlier attempt left running:", out);
    for (size_t i = 0; i < orphans->count && i < NAMED_MAX; i++) {
        pid_t pid = orphans->items[i].pid;
        fprintf(out, "%s %s (pid %d)", i ? "," : "", program_of(pid).name, pid);
    }
    if (orphans->count > NAMED_MAX) {
        fprintf(out, " and %zu more", orphans->count - NAMED_MAX);
    }
    fputs("; any file that was being written may be incomplete", out);
    fclose(out);
    complain(0, text);
}

static bool is_told_to_stop(void)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
}

static char *wait_until_gone(const struct processes *orphans, uint64_t timeout_ms)
{
    uint64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    ARRAY_EACH (orphan, *orphans) {
        while (proc_is_alive(orphan)) {
            if (clock_monotonic_ms() >= deadline_ms || is_told_to_stop()) {
                return alloc_printf("%s (pid %d), of an earlier attempt, has outlasted SIGKILL; "
                                    "the job is not started beside it",
                                    program_of(orphan->pid).name, orphan->pid);
            }
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        }
    }
    return NULL;
}

char *orphans_kill(const struct agent_config *config)
{
    struct agent_identity self = agent_identity_of_self(config);
    struct processes orphans = {0};
    add_by_agent_name(&orphans, &self);
    for (size_t known = 0; orphans.count > known;) {
        known = orphans.count;
        add_relatives(&orphans);
        add_by_agent_name(&orphans, &self);
    }
    if (orphans.count > 0) {
        announce(&orphans);
    }
    ARRAY_EACH (orphan, orphans) {
        if (proc_is_alive(orphan)) {
            kill(orphan->pid, SIGKILL);
        }
    }
    char *error = wait_until_gone(&orphans, config->join_timeout_ms);
    free(orphans.items);
    return error;
}
