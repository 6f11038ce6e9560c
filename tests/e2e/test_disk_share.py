"""What we write leaves the disk to the checkpoints, and keeps the end of every log."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from e2e.scenario import ASYNC, C_TRAINER, RETRY, ours, shell, trainer, with_disk
from harness import AIMASTER, Job, command_line, read

pytestmark = pytest.mark.root

MIB = 2**20
GAP = re.compile(r"\naimaster: (\d+) bytes are left out here.*\n")


def run_on_disk(sandbox, size, flags, command):
    """The run directory is on a small disk, and is copied to ./run once the job has ended."""
    script = shell('"$0" "$@"; status=$?; cp -r disk/run run; exit $status')
    line = [*with_disk(sandbox, f"size={size}"), *script, AIMASTER, "run", "--run-dir", "disk/run"]
    line += [*shlex.split(flags), "--", *command]
    return Job(sandbox, line, sandbox.path / "run", stdout=subprocess.DEVNULL)


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def assert_gaps_are_counted(text, whole):
    """Each piece of the text is where the counts before it put it."""
    pieces = GAP.split(text)
    at = 0
    for piece, lost in zip(pieces[::2], [*pieces[1::2], 0], strict=True):
        assert whole.startswith(piece, at)
        at += len(piece) + int(lost)
    assert at == len(whole)


def test_floods_keep_their_start_and_their_end_and_leave_room(sandbox):
    command = shell("seq 2000000; head -c 6000000 /dev/zero > disk/checkpoint.$RANK")
    job = run_on_disk(sandbox, "32m", "-n 4", command)
    assert job.wait() == 0
    assert size_of(job.run_dir / "logs") < 4 * MIB
    assert "keeps only its start and its end" in job.stderr
    for rank in range(4):
        log = job.log(f"worker-{rank}")
        assert GAP.search(log)
        assert log.endswith("\n1999999\n2000000\n")
        assert_gaps_are_counted(log, numbers(2_000_000))


def test_earlier_attempts_and_incidents_make_way(sandbox):
    code = """
        seq 100000
        echo "end of attempt $AIMASTER_ATTEMPT"
        [ $AIMASTER_ATTEMPT = 3 ] || kill -KILL $$
    """
    job = run_on_disk(sandbox, "8m", f"-n 16 {ASYNC} --max-num-of-same-error=100", shell(code))
    assert job.wait() == 0
    assert size_of(job.run_dir / "logs") < 1.5 * MIB
    logs = [read(path) for path in (job.run_dir / "logs").iterdir()]
    assert any(log.startswith("aimaster: the start of this log is left out") for log in logs)
    for attempt in range(4):
        assert job.log(attempt=attempt).endswith(f"\n100000\nend of attempt {attempt}\n")
    incidents = job.run_dir / "incidents"
    assert size_of(incidents) < 0.6 * MIB
    assert "incidents 2 to" in read(incidents / "left-out.txt")
    assert (incidents / "1/log.txt").exists()
    assert len(job.incidents) == 48


def test_the_error_replaces_older_lines_when_something_else_has_filled_the_disk(sandbox):
    code = """
        seq 20000
        until grep -qx 20000 disk/run/logs/*; do sleep 0.05; done
        cat /dev/zero > disk/filler 2> /dev/null
        seq 20001 40000
    """
    job = run_on_disk(sandbox, "8m", "", shell(code))
    assert job.wait() == 0
    assert job.log().endswith("\n39999\n40000\n")
    assert_gaps_are_counted(job.log(), numbers(40_000))


def test_following_a_log_that_is_cut_repeats_and_skips_nothing(sandbox):
    code = """
        seq 300000
        until grep -qx 300000 disk/run/logs/*; do sleep 0.05; done
        (setsid -f "$0" logs --follow --run-dir disk/run worker-0 > followed)
        for last in 300000 305000 310000 315000 320000 325000 330000; do
            until grep -qx $last followed; do sleep 0.05; done
            seq $((last + 1)) $((last + 5000))
        done
        until grep -qx 335000 followed; do sleep 0.05; done
    """
    job = run_on_disk(sandbox, "8m", "--grace-period=1", [*shell(code), AIMASTER])
    assert job.wait() == 0
    followed = read(sandbox.path / "followed")
    assert GAP.search(followed)
    assert_gaps_are_counted(followed, numbers(335_000))


def test_messages_and_the_event_command_are_bounded(sandbox):
    code = """
        for number in range(199):
            aim.aimaster_message(b"%d " % number + b'"' * 500)
            if number % 20 == 18:  # the page holds only so many
                wait(f"heard.{number}")
    """
    hook = """seq 20000; n=$(sed -n 's/.*says: \\([0-9]*\\) .*/\\1/p'); touch heard.$n"""
    job = run_on_disk(sandbox, "8m", f"--on-event {shlex.quote(hook)}", trainer(sandbox, code))
    assert job.wait() == 0
    events = [json.loads(line) for line in read(job.run_dir / "events.jsonl").splitlines()]
    assert sum(event["event"] == "message" for event in events) < 150
    assert "left out of events.jsonl" in events[-2]["text"]
    assert events[-1]["event"] == "finished"
    log = read(job.run_dir / "on-event.log")
    assert log.startswith("aimaster: the start of this log is left out")
    assert len(log) < MIB


def lines_of(path):
    return [json.loads(line) for line in read(path).splitlines()]


@pytest.mark.slow
def test_very_many_restarts_take_bounded_room_and_the_job_still_resumes(sandbox):
    restarts = 700
    code = f"""
        [ $AIMASTER_ATTEMPT = {restarts} ] && echo $$ > waiting
        while [ -e waiting ] && [ ! -e go ]; do sleep 0.05; done
        "$0" checkpoint 1 > /dev/null; rm -f checkpoint  # after a step there is no back-off
        echo "ConnectionError: {"refused " * 50}" >&2
        exit 1
    """
    flags = f"{RETRY} --max-num-of-job-restart={restarts + 1} --max-num-of-same-error=9999"
    job = run_on_disk(sandbox, "16m", f"{flags} --http 127.0.0.1:0", [*shell(code), C_TRAINER])
    job.wait_mark("waiting")
    [pid] = [pid for pid in ours(sandbox) if command_line(pid)[0].startswith("aim-coordinator")]
    os.kill(pid, signal.SIGKILL)
    job.wait_output("resumed the job from its journal")
    sandbox.touch("go")
    assert job.wait() == 1
    run = job.run_dir

    sizes = {path.name: size_of(path) or path.stat().st_size for path in run.iterdir()}
    assert max(sizes.values()) < 0.7 * MIB, sizes
    left_out = job.report["incidents_left_out"]
    assert left_out > 0
    assert job.actions() == ["restart_job"] * (restarts + 1 - left_out) + ["fail_job"]
    assert f"\n{restarts + 2}. " in job.control("status").stdout

    events = lines_of(run / "events.jsonl.1") + lines_of(run / "events.jsonl")
    first = events[0]["number"]
    assert "earlier events are left out" in events[0]["text"]
    assert [event["number"] for event in events] == list(range(first, first + len(events)))
    assert events[-1]["incidents"] == restarts + 2
    metrics = read(run / "metrics.prom").splitlines()
    counts = [line.split()[-1] for line in metrics if line.startswith("aimaster_restarts_total")]
    assert sum(map(int, counts)) == restarts + 1

    assert len(list((run / "logs").iterdir())) < restarts / 2
    assert "attempts 1 to" in read(run / "logs/worker-0.left-out.txt")
    assert "refused" in job.log(attempt=0)
    assert "refused" in job.log(attempt=restarts)


def test_the_steps_of_very_many_launches_are_thinned(sandbox):
    points = [{"time_ms": 1000 * n, "launch": n, "steps_total": n} for n in range(1, 20_001)]
    (sandbox.path / "steps.jsonl").write_text("".join(json.dumps(p) + "\n" for p in points))
    script = shell('mkdir disk/run; cp steps.jsonl disk/run; "$0" "$@" && cp -r disk/run run')
    waits = "until grep -q thinned disk/run/steps.jsonl; do sleep 0.05; done"
    line = [*with_disk(sandbox, "size=8m"), *script, AIMASTER, "run", "--run-dir", "disk/run"]
    assert sandbox.spawn([*line, "--", *shell(waits)]).wait() == 0
    kept = lines_of(sandbox.path / "run/steps.jsonl")
    assert len(kept) <= 1024
    assert (kept[0]["steps_total"], kept[-1]["steps_total"]) == (1, 20_000)
