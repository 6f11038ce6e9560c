"""Breaks the product in one place at a time, and expects a check or a story to notice.

usage: python3 tests/simulation/mutants.py BUILD_DIRECTORY [WORD]

With WORD, only the mutants whose check or story has that in its name. No source file is changed.
"""

import subprocess
import sys
from pathlib import Path

PRODUCT = Path(__file__).resolve().parents[2] / "libaimaster"
SEEDS = 1000

# (the check that must fail, the file, its text, what takes its place)
BY_SEEDS = [
    ("one attempt", "policy/restart.c", "job->present + job->seats_unready", "job->seats_unready"),
    (
        "one attempt",
        "policy/node.c",
        "silent_ms >= timeout_ms &&",
        "silent_ms >= timeout_ms / 2 &&",
    ),
    ("one attempt", "policy/node.c", "job->supervised && !holding->killing", "false"),
    ("attempts", "policy/snapshot_read.c", "anew && i < from->n_instances", "false"),
    ("attempts", "coordinator/record.c", "channel_hold(self->channel);", ""),
    ("limits", "policy/incident.c", "charged_restarts >= rules", "charged_restarts > rules"),
    ("limits", "policy/incident.c", "restarts > rules->max_instance_restarts", "false"),
    ("limits", "policy/incident.c", "history.by_culprit > rules->max_same_error", "false"),
    ("healthy", "policy/snapshot_read.c", ".heard_ms = job->now_ms", ".heard_ms = 0"),
    ("one restart", "policy/instance.c", "return; /* a death that we caused */", ""),
    (
        "ends",
        "policy/restart.c",
        "time_out(job, laggard(job));",
        "job->restart_deadline_ms = NEVER;",
    ),
    ("stuck", "policy/seat.c", "spares && due &&", "false &&"),
    ("success", "policy/loss.c", "instance->evicted = true;", "continue;"),
    ("sanity", "policy/check.c", "node->present > 0 || node->strays", "false"),
    ("counts", "policy/instance.c", "host->present += instance->present;", ""),
    ("counts", "policy/node.c", 'heard again"));\n        seat_update(job, node->seat);', '"));'),
    ("snapshot", "policy/snapshot_read.c", "to->sample.steps = from->steps;", ""),
    ("snapshot", "policy/snapshot_write.c", "    COPY(state);", ""),
]

# Each undoes what its story had mended.
BY_STORIES = [
    ("the_coordinator_sleeps", "policy/job.c", "job_is_done(job) ? NEVER : end_ms", "end_ms"),
    ("an_evicted_host", "policy/loss.c", "job->now_ms - node->heard_ms <= ROLL_CALL_MS", "false"),
    ("an_evicted_node", "policy/node.c", "if (applicant->signal)", "if (false)"),
    ("a_spare_gets_its_seat_back", "policy/seat.c", "|| (resumed &&", "|| (false &&"),
    ("a_spare_takes_a_seat", "policy/seat.c", "|| (resumed &&", "|| (false &&"),
    (
        "a_spare_replaces",
        "policy/seat.c",
        "job->roll_call_ms == job->now_ms + ROLL_CALL_MS",
        "false",
    ),
    ("a_paused_host", "policy/loss.c", "seat->node->hosts ||", ""),
    ("a_retired_node", "policy/loss.c", "&& !node_is_unfit(*node)", ""),
    ("a_start_waits", "policy/restart.c", "(*node)->strays &&", "false &&"),
    ("a_failed_check_waits", "policy/check.c", "(*node)->restored ||", ""),
    ("a_message_of_an_older", "agent/link/link.c", "message->epoch < link->epoch", "false"),
    ("a_message_of_an_older", "coordinator/session.c", "node && !stale", "node"),
    ("a_coordinator_whose_clock", "coordinator/session.c", "message->epoch > self->epoch", "false"),
    ("a_journal_that_is_behind", "policy/node.c", "i < applicant->holding_count", "false"),
]


def run_mutant(build, program, arguments, file, text, replacement):
    source = (PRODUCT / file).read_text()
    assert text in source, f"{file} no longer has: {text}"
    (build / "tests/simulation/mutant.c").write_text(source.replace(text, replacement, 1))
    subprocess.run(["cmake", "--build", build, "-t", program], check=True, capture_output=True)
    return subprocess.run(
        [build / "tests/bin" / program, *arguments], capture_output=True, text=True
    )


def seeds_that_notice(build, check, *mutation):
    result = run_mutant(build, "mutant_simulate", ["1", str(SEEDS)], *mutation)
    return result.stdout.count(f": {check}: ")


def stories_that_notice(build, story, *mutation):
    result = run_mutant(build, "mutant_stories", [], *mutation)
    return result.stderr.count(f"[FAIL] story::{story}")


def main(build, word=""):
    survivors = 0
    for count, mutants in ((seeds_that_notice, BY_SEEDS), (stories_that_notice, BY_STORIES)):
        for name, file, text, replacement in (mutant for mutant in mutants if word in mutant[0]):
            failures = count(Path(build), name, file, text, replacement)
            survivors += failures == 0
            print(f"{failures:4} x {name}: {file}: {text!r}", flush=True)
    return survivors > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
