/* The coordinator as the agent's child: started with it, and again whenever it dies. */
#include <signal.h>
#include <sys/wait.h>

#include "agent/internal.h"

/* After a crash, which may come again, or an exit, whose last words may be on their way. */
#define PAUSE_MS SECONDS(1)

bool host_start(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    pid_t pid = config->start_coordinator
                    ? config->start_coordinator(config->data, agent->attempts != NULL)
                    : 0;
    agent->coordinator_pid = pid > 0 ? pid : 0;
    agent->coordinator_due_ms = pid < 0 ? agent_now(agent) + PAUSE_MS : NEVER;
    return pid >= 0;
}

void host_reap(struct agent *agent, pid_t pid, int status)
{
    if (pid != agent->coordinator_pid) {
        return;
    }
    agent->coordinator_pid = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        leave_orphaned(agent, "the coordinator cannot resume the job");
        return;
    }
    if (WIFSIGNALED(status)) {
        console_say(agent->console,
                    "the coordinator has died of SIG%s; starting it again, while training goes on",
                    sigabbrev_np(WTERMSIG(status)));
    }
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    agent->coordinator_due_ms = agent_now(agent) + (killed ? 0 : PAUSE_MS);
    host_tick(agent);
}

void host_tick(struct agent *agent)
{
    if (agent_now(agent) >= agent->coordinator_due_ms && !agent->orphaned) {
        host_start(agent);
    }
}

/* Nothing of the job may outlive us. */
void host_collect(struct agent *agent)
{
    uint64_t patience_ms = !agent->finished   ? 0
                           : agent->dismissed ? 200
                                              : COORDINATOR_EXIT_TIMEOUT_MS;
    uint64_t deadline_ms = clock_monotonic_ms() + patience_ms;
    while (agent->coordinator_pid > 0 && waitpid(agent->coordinator_pid, NULL, WNOHANG) == 0) {
        kill(agent->coordinator_pid, clock_monotonic_ms() < deadline_ms ? 0 : SIGKILL);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}
