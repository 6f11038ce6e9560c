#include "agent/local_coordinator.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

/* The pause before the coordinator is started again. A crash may recur at once. After a clean exit,
 * its Finish message may still be on its way to us. */
#define PAUSE_MS SECONDS(1)

bool local_coordinator_start(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    pid_t pid = config->start_coordinator
                    ? config->start_coordinator(config->data, agent->attempts != NULL)
                    : 0;
    agent->coordinator.pid = pid > 0 ? pid : 0;
    agent->coordinator.due_ms = pid < 0 ? agent_now(agent) + PAUSE_MS : NEVER;
    return pid >= 0;
}

void local_coordinator_reap(struct agent *agent, pid_t pid, int status)
{
    if (pid != agent->coordinator.pid) {
        return;
    }
    agent->coordinator.pid = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        if (!link_is_abandoned(agent->link) && agent->attempts) {
            console_say(agent->console, "the coordinator cannot resume the job; training goes on, "
                                        "but hangs go unseen and a failure ends the job");
        }
        link_abandon(agent->link);
        return;
    }
    if (WIFSIGNALED(status)) {
        console_say(agent->console,
                    "the coordinator has died of SIG%s; starting it again, while training goes on",
                    sigabbrev_np(WTERMSIG(status)));
    }
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    agent->coordinator.due_ms = agent_now(agent) + (killed ? 0 : PAUSE_MS);
    local_coordinator_tick(agent);
}

void local_coordinator_tick(struct agent *agent)
{
    if (agent_now(agent) >= agent->coordinator.due_ms && !link_is_abandoned(agent->link)) {
        local_coordinator_start(agent);
    }
}

void local_coordinator_await_exit(struct agent *agent)
{
    static const uint64_t timeouts_ms[] = {
        [FINISH_NONE] = 0, [FINISH_NODE] = 200, [FINISH_JOB] = COORDINATOR_EXIT_TIMEOUT_MS};
    uint64_t deadline_ms = clock_monotonic_ms() + timeouts_ms[agent->job.finish];
    while (agent->coordinator.pid > 0 && waitpid(agent->coordinator.pid, NULL, WNOHANG) == 0) {
        kill(agent->coordinator.pid, clock_monotonic_ms() < deadline_ms ? 0 : SIGKILL);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}
