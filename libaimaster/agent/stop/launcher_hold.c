#include "agent/stop/launcher_hold.h"

#include <signal.h>

#include "agent/ranks/attached.h"
#include "agent/stop/kill.h"
#include "agent/stop/targets.h"

/* The nearest process below the keeper that both descend from. Its pid is 0 if there is none, or
 * if that is one of the two: a rank that has started the others cannot be stopped. */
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

/* Only a launcher below a keeper is ever stopped, since the keeper kills it if the agent dies. */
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

/* A launcher may be as quick as we are, so it is stopped before we look for a save. */
void launcher_hold_begin(struct attached *attached)
{
    struct attempt *attempt = attached->attempt;
    struct launcher_hold *hold = &attempt->hold;
    bool failed = attached->ended ? attached_exit_code(attached) != 0 || !attached->page->exited
                                  : attached_has_error(attached);
    if (!attached->launcher.pid || !failed || hold->launcher.pid ||
        is_rank(attempt, attached->launcher.pid)) {
        return;
    }
    proc_signal(&attached->launcher, SIGSTOP);
    hold->launcher = attached->launcher;
    uint64_t steps = progress_total_steps(attempt);
    if (!hold->began_ms || steps != hold->steps) { /* else it follows from the same fault */
        hold->began_ms = agent_now(attempt->agent);
        hold->steps = steps;
    }
    event_active(attempt->agent->stop_timer, EV_TIMEOUT, 0);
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
    if (saving && held_ms < attempt->agent->rules.grace_ms) {
        return;
    }
    if (saving && !attempt->stopping) {
        kill_warn_of_cut_saves(attempt, "was left to its launcher", true);
    }
    /* A stop keeps wrappers from their next line, and continues them itself. */
    if (!attempt->stopping || targets_is_launcher(&hold->launcher)) {
        proc_signal(&hold->launcher, SIGCONT);
    }
    hold->launcher.pid = 0;
}
