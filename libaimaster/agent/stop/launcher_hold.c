#include "agent/stop/launcher_hold.h"

#include <signal.h>
#include <sys/ptrace.h>

#include "agent/ranks/attached.h"
#include "agent/stop/kill.h"
#include "agent/stop/targets.h"

/* The nearest process below the keeper that both descend from. Its pid is 0 if there is none, or
 * if that is one of the two: a rank that has started the others cannot be held. */
static struct process common_ancestor(const struct attempt *attempt, pid_t one, pid_t other)
{
    struct process above = {.parent = one};
    while (above.parent != attempt->keeper && proc_read(above.parent, &above)) {
        if (above.pid == other || proc_descends_from(other, above.pid)) {
            bool is_ours = proc_descends_from(above.pid, attempt->keeper);
            return is_ours && above.pid != one && above.pid != other ? above : (struct process){0};
        }
    }
    return (struct process){0};
}

/* Only below a keeper: Yama lets a process trace its descendants alone. */
void launcher_hold_note_attach(struct attached *attached)
{
    struct attempt *attempt = attached->attempt;
    if (attempt->origin != ORIGIN_OWN || attached->helper) {
        return;
    }
    attempt->hold.began_ms = attempt->hold.launcher.pid ? attempt->hold.began_ms : 0;
    struct attached *peer;
    DL_FOREACH (attempt->attached, peer) {
        if (peer != attached && !peer->ended && !peer->helper) {
            attached->launcher = common_ancestor(attempt, attached->process.pid, peer->process.pid);
            peer->launcher = peer->launcher.pid ? peer->launcher : attached->launcher;
            return;
        }
    }
}

static bool is_rank(const struct attempt *attempt, pid_t pid)
{
    const struct attached *attached;
    DL_SEARCH_SCALAR(attempt->attached, attached, process.pid, pid);
    return attached != NULL;
}

/* A launcher may be as quick as we are, so it is held before we look for a save. */
void launcher_hold_begin(struct attached *attached)
{
    struct attempt *attempt = attached->attempt;
    struct launcher_hold *hold = &attempt->hold;
    bool failed = attached->ended ? attached_exit_code(attached) != 0 || !attached->page->exited
                                  : attached_has_error(attached);
    const struct process *launcher = &attached->launcher;
    /* A script or a driver that we have signalled is to run its trap or its handler. */
    bool signalled = attempt->stopping && attempt->stop.phase != STOP_HOLDING;
    if (!launcher->pid || !failed || hold->launcher.pid || is_rank(attempt, launcher->pid) ||
        (signalled && !targets_is_launcher(launcher)) || !proc_is_alive(launcher) ||
        ptrace(PTRACE_SEIZE, launcher->pid, NULL, NULL) != 0) {
        return;
    }
    ptrace(PTRACE_INTERRUPT, launcher->pid, NULL, NULL);
    hold->launcher = attached->launcher;
    uint64_t steps = progress_total_steps(attempt);
    if (!hold->began_ms || steps != hold->steps) { /* else it follows from the same fault */
        hold->began_ms = agent_now(attempt->agent);
        hold->steps = steps;
    }
    event_active(attempt->agent->stop_timer, EV_TIMEOUT, 0);
}

/* False if it has yet to stop, which it must before it can be released. If it has stopped for a
 * signal rather than for us, it gets that signal. */
static bool release(const struct process *launcher)
{
    siginfo_t stop;
    if (ptrace(PTRACE_GETSIGINFO, launcher->pid, NULL, &stop) != 0) {
        return !proc_is_alive(launcher);
    }
    long signal = stop.si_code >> 8 == PTRACE_EVENT_STOP ? 0 : stop.si_signo;
    ptrace(PTRACE_DETACH, launcher->pid, NULL, signal);
    return true;
}

void launcher_hold_review(struct attempt *attempt)
{
    struct launcher_hold *hold = &attempt->hold;
    if (!hold->launcher.pid) {
        return;
    }
    uint64_t held_ms = agent_now(attempt->agent) - hold->began_ms;
    bool saving = saving_is_under_way(attempt, hold->steps) ||
                  (held_ms < SAVE_GAP_MS && saving_may_follow(attempt));
    if ((saving && held_ms < attempt->agent->rules.grace_ms) || !release(&hold->launcher)) {
        return;
    }
    hold->launcher.pid = 0;
    if (saving && !attempt->stopping) {
        kill_warn_of_cut_saves(attempt, "was left to its launcher", true);
    }
}
