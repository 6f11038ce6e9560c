#include "agent/launcher_hold.h"

#include <signal.h>

#include "agent/internal.h"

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

/* Only below a keeper, which kills a stopped launcher if we die. */
void launcher_hold_note_attach(struct member *member)
{
    struct attempt *attempt = member->attempt;
    if (attempt->tenure != TENURE_OWN || member->helper) {
        return;
    }
    attempt->hold.began_ms = attempt->hold.launcher.pid ? attempt->hold.began_ms : 0;
    struct member *peer;
    DL_FOREACH (attempt->members, peer) {
        if (peer != member && !peer->ended && !peer->helper) {
            member->launcher = common_ancestor(attempt, member->process.pid, peer->process.pid);
            peer->launcher = peer->launcher.pid ? peer->launcher : member->launcher;
            return;
        }
    }
}

static bool is_rank(const struct attempt *attempt, pid_t pid)
{
    const struct member *member;
    DL_SEARCH_SCALAR(attempt->members, member, process.pid, pid);
    return member != NULL;
}

/* A launcher may be as quick as we are, so it is stopped before we look for a save. */
void launcher_hold_begin(struct member *member)
{
    struct attempt *attempt = member->attempt;
    struct launcher_hold *hold = &attempt->hold;
    bool failed = member->ended ? member_exit_code(member) != 0 || !member->page->exited
                                : member_has_error(member);
    if (!member->launcher.pid || !failed || hold->launcher.pid ||
        is_rank(attempt, member->launcher.pid)) {
        return;
    }
    proc_signal(&member->launcher, SIGSTOP);
    hold->launcher = member->launcher;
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
    if (saving && held_ms < attempt->agent->grace_ms) {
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
