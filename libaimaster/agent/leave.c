/* When the agent is done, other than by the coordinator's word. */
#include <signal.h>
#include <sys/param.h>

#include "agent/internal.h"

#define GUEST_IDLE_MS 500       /* with no rank left, after which we leave */
#define NO_ANSWER_MS SECONDS(3) /* from a coordinator that should end the job */

void leave_orphaned(struct agent *agent, const char *why)
{
    if (!agent->orphaned && agent->attempts) {
        console_say(agent->console,
                    "%s; training goes on, but hangs go unseen and a failure ends the job", why);
    }
    agent->orphaned = true;
    agent->welcomed = agent->linked = false;
}

static void stop_all(struct agent *agent, int signal)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        stop_attempt(attempt, signal, signal == SIGKILL ? 0 : agent->grace_ms, NULL);
    }
}

/* We do not wait for the coordinator to agree: it may be the reason for the signal. */
void leave_on_signal(struct agent *agent, int signal)
{
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        agent->abandons |= attempt->tenure != TENURE_OWN && !attempt->gone;
    }
    if (!agent->config->command || (!agent->attempts && (!agent->linked || agent->stop_signal))) {
        agent_exit(agent, 128 + (agent->stop_signal ? agent->stop_signal : signal));
        return;
    }
    if (agent->stop_signal && signal != SIGINT) {
        return;
    }
    int passed = agent->stop_signal ? SIGKILL : signal;
    link_post(agent, WIRE_EVENT(SIGNALLED, .signal = passed));
    link_flush(agent);
    if (!agent->stop_signal && agent->attempts) {
        console_say(agent->console, "stopping: instances have %g s to save%s",
                    (double)agent->grace_ms / 1000,
                    signal == SIGINT ? "; Ctrl-C again kills them at once" : "");
    }
    if (!agent->stop_signal) {
        agent->stop_signal = signal;
        agent->signalled_ms = agent_now(agent);
    }
    attach_accept(agent);
    stop_all(agent, passed);
}

/* The status of a job that only a coordinator could carry on: one that has had a failure,
 * or whose training is over. -1 while all is well, or other nodes may need what runs here. */
static int unaided_status(const struct agent *agent)
{
    int failure = 0;
    bool training = false;
    bool needed = false;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        bool live = attempt->exit_code < 0 && !attempt->gone;
        bool stopped = attempt->exit_code == 0 && attempt->ordered == WIRE__STOP__WITH_JOB;
        int code = stopped ? 128 + attempt->stop.signal : attempt->exit_code;
        failure = failure == 0 && code > 0 ? code : failure;
        training |= live && attempt->role->duty == DUTY_TRAIN;
        needed |= live && agent->config->topology->nodes > 1;
    }
    return needed || (training && !failure) ? -1 : failure;
}

static void end_unaided(struct agent *agent, uint64_t now_ms)
{
    if (!agent->ending) {
        agent->ending = agent->orphaned = true;
        agent->exit_code = agent->stop_signal ? 128 + agent->stop_signal : unaided_status(agent);
        stop_all(agent, SIGTERM);
    }
    if (agent->busy_ms < now_ms) {
        console_say(agent->console,
                    "the job has ended with no coordinator (exit status %d); logs: %s/logs",
                    agent->exit_code, agent->config->run_dir);
        agent_exit(agent, agent->exit_code);
    }
}

static void wait_for_orders(struct agent *agent, uint64_t unheard_ms)
{
    if (agent->orphaned ||
        (unheard_ms >= agent->restart_timeout_ms && (!agent->linked || unheard_ms >= UNHEARD_MS))) {
        console_say(agent->console, "no coordinator has answered at %s%s", agent->address,
                    agent->orphaned ? "" : " (--job-restart-timeout)");
        agent_exit(agent, 1);
    } else if (unheard_ms >= NO_ANSWER_MS && !agent->welcomed && !agent->waiting_told) {
        agent->waiting_told = true;
        const char *flaw = address_error(&agent->config->dial);
        console_say(agent->console, "waiting for the coordinator at %s%s%s%s", agent->address,
                    agent->config->membership.hint, flaw ? "; " : "", flaw ? flaw : "");
    }
}

/* An evicted node makes way for its successor, unless the coordinator would go with it. */
static bool is_done_stopping(struct agent *agent, uint64_t now_ms)
{
    const struct agent_config *config = agent->config;
    bool evicted = !signal_stops_job(agent->stop_signal) && config->topology->nodes > 1;
    bool told = agent->outbox.received == outbox_last(&agent->outbox);
    return (evicted || !agent->attempts) && told && !config->start_coordinator &&
           agent->busy_ms < now_ms && now_ms - agent->signalled_ms >= SECONDS(1);
}

static void consider_leaving_job(struct agent *agent, uint64_t now_ms)
{
    uint64_t unheard_ms = now_ms - agent->heard_ms;
    if (agent->stop_signal && is_done_stopping(agent, now_ms)) {
        console_say(agent->console, "this node was told to stop, and has left the job");
        agent_exit(agent, 128 + agent->stop_signal);
        return;
    }
    if (!agent->attempts && !agent->stop_signal) {
        wait_for_orders(agent, unheard_ms);
        return;
    }
    bool silent = unheard_ms >= UNHEARD_MS && !agent->orphaned;
    if (silent && !agent->silence_told) {
        console_say(agent->console,
                    "warning: the coordinator at %s does not answer; training goes on, but nothing "
                    "is restarted without it",
                    agent->address);
    }
    agent->silence_told = silent;
    bool over = unaided_status(agent) >= 0;
    agent->well_ms = over ? agent->well_ms : now_ms;
    bool waited =
        silent && now_ms - MAX(agent->well_ms, agent->heard_ms) >= agent->restart_timeout_ms;
    bool stopped = agent->stop_signal && unheard_ms >= NO_ANSWER_MS &&
                   now_ms - MAX(agent->busy_ms, agent->signalled_ms) >= NO_ANSWER_MS;
    if (agent->ending || stopped || (over && (agent->orphaned || waited))) {
        end_unaided(agent, now_ms);
    }
}

/* How its ranks ended is known nowhere else, so it waits for a coordinator that is away. */
static uint64_t patience_without_guests(const struct agent *agent)
{
    const struct outbox *outbox = &agent->outbox;
    if (agent->finished) {
        return TICK_MS;
    }
    if (!agent->welcomed || agent->refusal) {
        return UNTOLD_MS;
    }
    if (outbox->kept == outbox_last(outbox)) {
        return GUEST_IDLE_MS;
    }
    return outbox->received == outbox_last(outbox) && agent->linked
               ? UNTOLD_MS
               : MAX(agent->restart_timeout_ms, GUEST_IDLE_MS);
}

static void consider_leaving_guests(struct agent *agent, uint64_t now_ms)
{
    if (now_ms - agent->busy_ms >= patience_without_guests(agent) && !agent->examinations) {
        attach_stop_listening(agent);
        if (!agent->callers && agent->busy_ms < now_ms) {
            agent_exit(agent, 0);
        }
    }
}

void leave_tick(struct agent *agent, uint64_t now_ms)
{
    if (agent->config->command) {
        consider_leaving_job(agent, now_ms);
    } else {
        consider_leaving_guests(agent, now_ms);
    }
}
