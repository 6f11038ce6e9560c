"""A job reads as Succeeded if its training has finished, and only then."""

import os
import resource
import signal

import pytest

import harness
from e2e.cluster import coordinator_of
from e2e.scenario import ASYNC, RETRY, WAITER, messages, shell, trainer
from harness import preload

PIPELINE = ["bash", "-c", '"$0" "$@" 2>&1 | cat']
NO_CORE = "import resource, threading; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"

# Stand for a destructor that throws: inside Python's finalization, and in exit() after it.
TEARDOWNS = {
    "in Python": "import atexit; atexit.register(os.abort)\n",
    "in exit": "aim.on_exit(aim.abort, None)\n",
}


def warnings(job):
    return [message["text"] for message in job.report["messages"]]


def test_a_rank_that_dies_behind_a_pipe_is_restarted(sandbox):
    job = sandbox.run(RETRY, PIPELINE + trainer(sandbox, "train(); ATTEMPT or crash()"))
    assert job.wait() == 0
    assert [(i["action"], i["culprit_ranks"]) for i in job.incidents] == [("restart_job", [0])]


def test_a_rank_that_its_launcher_starts_again_leaves_an_incident(sandbox):
    code = "train()\nif not Path('once').exists(): Path('once').touch(); raise OSError('flaky')"
    job = sandbox.run("", shell('"$0" "$@" || "$0" "$@"') + trainer(sandbox, code))
    assert (job.wait(), job.actions()) == (0, ["none"])
    assert "OSError: flaky" in job.incidents[0]["summary"]


def test_so_does_one_whose_retry_has_ended_before_the_agent_looks(sandbox):
    code = """
        if not Path("fail").exists():
            train_until("fail")
            raise OSError("flaky")
        train()
    """
    script = shell(
        '"$0" "$@" || "$0" "$@" && echo $$ > ended && until [ -e go ]; do sleep .1; done'
    )
    job = sandbox.run("", script + trainer(sandbox, code))
    job.wait_steps(1)
    job.signal(signal.SIGSTOP)
    sandbox.touch("fail")
    job.wait_mark("ended")
    job.signal(signal.SIGCONT)
    sandbox.touch("go")
    assert (job.wait(), job.actions()) == (0, ["none"])


def test_a_rank_that_makes_way_for_another_program_has_not_died(sandbox):
    job = sandbox.run("", PIPELINE + trainer(sandbox, "train(); os.execlp('true', 'true')"))
    assert (job.wait(), job.incidents, warnings(job)) == (0, [], [])


def test_a_job_whose_workers_were_all_given_up_has_failed(sandbox):
    flags = f"-n 2 {ASYNC} --max-num-of-instance-restart=0 --max-tolerated-failure-rate=1"
    job = sandbox.run(flags, shell("exit 3"))
    assert (job.wait(), job.report["status"]) == (3, "Failed")


def test_a_stop_outlives_a_journal_that_failed_and_its_coordinator(sandbox):
    job = sandbox.run(RETRY, shell(f"trap 'echo $$ > saving' TERM; {WAITER[2]}"))
    job.wait_for(lambda: job.report.get("status") == "Running", "the start")
    job.wait_mark("started.worker-0.0")
    coordinator = coordinator_of(job)
    resource.prlimit(coordinator, resource.RLIMIT_FSIZE, (1, 1))
    sandbox.spawn([job.command[0], "stop", "--run-dir", job.run_dir])
    job.wait_mark("saving")
    os.kill(coordinator, signal.SIGKILL)
    sandbox.touch("go")
    assert (job.wait(), job.report["status"]) == (143, "Stopped")


PREEMPTED = """
    signal.signal(signal.SIGTERM, lambda *_: Path("asked").touch())
    train_until("asked")
    if ATTEMPT == 0:
        time.sleep(2 if NAME == "worker-0" else 0)
        mark("saved")
"""


@pytest.mark.parametrize(("flags", "status"), [("--enable-job-restart", 0), ("", 143)])
def test_ranks_that_leave_after_a_sigterm_of_anothers_were_preempted(sandbox, flags, status):
    job = sandbox.run(f"-n 2 {flags}", trainer(sandbox, PREEMPTED))
    job.wait_mark("training.worker-0.0")
    os.kill(job.wait_mark("training.worker-1.0"), signal.SIGTERM)
    assert job.wait() == status
    assert [(i["category"], i["culprits"]) for i in job.incidents] == [("preempted", ["worker-1"])]
    assert (sandbox.path / "saved.worker-0.0").exists()


def test_but_not_one_that_has_trained_on_for_the_whole_grace(sandbox):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: None)
        train()
        os.system(f"kill {os.getpid()}")
        train_until("go")
    """
    job = sandbox.run("--grace-period=0.2", trainer(sandbox, code))
    job.wait_steps(ranks=1, step=75)
    sandbox.touch("go")
    assert (job.wait(), job.incidents) == (0, [])


@pytest.mark.parametrize(
    "send",
    [
        "os.kill(os.getpid(), 15)",
        "os.killpg(0, 15)",
        "import _thread; signal.pthread_kill(_thread.get_ident(), 15)",
    ],
)
def test_nor_one_that_has_told_itself_to_stop(sandbox, send):
    code = f"signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); train(); {send}; hang()"
    job = sandbox.run("--enable-job-restart", trainer(sandbox, code))
    assert (job.wait(), job.incidents) == (0, [])


@pytest.mark.parametrize(
    "way", ["sigaction", "signal", "iso", "sigwait", "sigwaitinfo", "sigtimedwait", "signalfd"]
)
def test_a_c_trainer_that_leaves_on_anothers_sigterm_was_preempted(sandbox, way):
    job = sandbox.run("", [harness.BUILD_DIR / "tests/bin/until_sigterm", way])
    job.wait_steps(ranks=1)
    os.kill(job.ranks("pid")[0], signal.SIGTERM)
    assert job.wait() == 143
    assert [incident["category"] for incident in job.incidents] == ["preempted"]
    assert "saved" in job.stdout


def test_the_program_sees_its_own_handler_and_exit(sandbox):
    code = """
        import pickle
        handler = lambda *_: None
        assert signal.signal(signal.SIGTERM, handler) is signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is handler
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is handler
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_IGN
        assert repr(sys.exit) == "<built-in function exit>"
        assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit
        assert sys.exit.__text_signature__ == "($module, status=None, /)"
        sys.exit(7)
    """
    assert sandbox.run("", trainer(sandbox, code)).wait() == 7


@pytest.mark.parametrize("trains_on", [False, True])
def test_an_exit_right_after_a_traceback_gets_a_warning_that_quotes_it(sandbox, trains_on):
    code = f"""
        import traceback
        train()
        try:
            {{}}["label"]
        except KeyError:
            traceback.print_exc()
        print("done")
        if {trains_on}:
            train_until("go")
    """
    job = sandbox.run("", trainer(sandbox, code))
    if trains_on:
        job.wait_steps(ranks=1, step=40)
        sandbox.touch("go")
    assert job.wait() == 0
    assert ["KeyError: 'label'" in text for text in warnings(job)] == [True] * (not trains_on)


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)"])
@pytest.mark.parametrize("teardown", TEARDOWNS)
def test_a_crash_in_teardown_does_not_undo_the_training(sandbox, teardown, ending):
    code = f"""{NO_CORE}train()
if NAME == "worker-1":
    {TEARDOWNS[teardown]}    {ending}
else:
    wait("go")
"""
    job = sandbox.run(f"-n 2 {RETRY}", trainer(sandbox, code))
    job.wait_output("worker-1 (rank 1) crashed in its teardown")
    sandbox.touch("go")
    assert (job.wait(), job.incidents, len(warnings(job))) == (0, [], 1)


@pytest.mark.parametrize("ending", ["sys.exit(3)", "raise SystemExit(3)", "raise KeyError"])
@pytest.mark.parametrize("teardown", TEARDOWNS)
def test_nor_does_it_hide_a_failure(sandbox, teardown, ending):
    job = sandbox.run("", trainer(sandbox, f"{NO_CORE}train()\n{TEARDOWNS[teardown]}{ending}"))
    assert (job.wait(), job.report["status"]) == (134, "Failed")


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ('set -e\n"$1" \\\n  train.py\n# the end\n', 0),
        ('cd .\n"$1" "$2"\n', 0),
        ('set -eu\n"$1" train.py\ntouch next-stage\n', 134),
        ('set -e\n"$1" train.py first\n"$1" train.py second\n', 134),
        ('cd .\n"$1" "$2"\nsh -c "kill -9 \\$\\$"\nexit', 137),
        ('"$1" train.py && touch next-stage\n', 134),
    ],
)
def test_under_a_script_it_is_a_success_unless_later_lines_were_skipped(sandbox, script, status):
    (sandbox.path / "job.sh").write_text(script)
    code = f"{NO_CORE}{TEARDOWNS['in exit']}train_until('go')"
    job = sandbox.run("", ["bash", "job.sh", *trainer(sandbox, code)])
    job.wait_steps(ranks=1)
    sandbox.touch("go")
    assert job.wait() == status
    assert "crashed in its teardown" in messages(job)


def test_but_not_under_a_driver_that_gives_up_at_it(sandbox):
    driver = "import subprocess, sys; sys.exit(128 - subprocess.run(sys.argv[1:]).returncode)"
    command = trainer(sandbox, f"{NO_CORE}{TEARDOWNS['in exit']}train()")
    assert sandbox.run("", [command[0], "-c", driver, *command]).wait() == 134


@pytest.mark.parametrize("wrapper", [[], PIPELINE], ids=["alone", "behind a pipe"])
def test_a_save_in_an_exit_handler_that_is_killed_is_a_failure(sandbox, wrapper):
    code = f"""{NO_CORE}import atexit
def save():
    for _ in ticks(0.6):
        Path("final").write_bytes(bytes(10_000))
    crash()
atexit.register(save)
train()
"""
    assert sandbox.run("", wrapper + trainer(sandbox, code)).wait() == 137


@pytest.mark.parametrize(("joint", "status"), [("| cat;", 1), ("||", 0)])
def test_another_program_is_no_successor_unless_it_is_a_fallback(sandbox, joint, status):
    python, _ = trainer(sandbox, "train(); time.sleep(0.3); raise KeyError('label')")
    sandbox.script("from worker import *; train(); time.sleep(0.3)", name="other.py")
    assert sandbox.run("", shell(f"{python} train.py {joint} {python} other.py")).wait() == status


def test_a_background_rank_that_the_script_ends_after_its_work_is_no_fault(sandbox):
    python, _ = trainer(sandbox, "wait('training.worker-0.0'); train(); time.sleep(0.3)")
    sandbox.script("from worker import *; train_until('never')", name="watch.py")
    script = f"trap 'kill $(jobs -p)' EXIT; {python} watch.py & {python} train.py"
    job = sandbox.run("", ["bash", "-c", script])
    assert (job.wait(), job.incidents) == (0, [])


def test_the_end_of_a_time_budget_is_no_preemption(sandbox):
    code = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); train_until('never')"
    job = sandbox.run("", ["timeout", "--preserve-status", "1h", *trainer(sandbox, code)])
    job.wait_mark("training.worker-0.0")
    job.wait_steps(ranks=1)
    os.kill(job.instances("pid")["worker-0"], signal.SIGALRM)  # its time is up
    assert (job.wait(), job.incidents) == (0, [])


def test_but_anothers_sigterm_under_such_a_budget_is_one(sandbox):
    code = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); train_until('never')"
    job = sandbox.run("", ["timeout", "1h", *trainer(sandbox, code)])
    job.wait_steps(ranks=1)
    os.kill(job.ranks("pid")[0], signal.SIGTERM)
    assert (job.wait(), job.incidents[0]["category"]) == (143, "preempted")


@pytest.mark.parametrize("dies", ["first", "second"])
def test_either_of_two_trainers_side_by_side_is_missed_when_it_dies(sandbox, dies):
    code = f"""
        name = sys.argv[1]
        name == "second" and wait("first")
        for _ in ticks(0.3):
            train()
        Path(name).touch()
        wait("second")
        name == "{dies}" and crash()
    """
    script = shell('"$0" "$@" first & "$0" "$@" second & wait')
    assert sandbox.run("", script + trainer(sandbox, code)).wait() == 137


@pytest.mark.parametrize(("then", "status"), [("", 137), ("&& break", 0)])
def test_the_next_of_a_sweep_is_no_successor_but_a_retry_is(sandbox, then, status):
    code = "train(); time.sleep(0.3); sys.argv[1] == '1' and crash()"
    script = shell(f'for n in 1 2; do "$0" "$@" $n {then}; done')
    assert sandbox.run("", script + trainer(sandbox, code)).wait() == status


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import missing", 1),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", 0),
    ],
)
def test_a_trainer_that_dies_behind_a_pipe_before_its_first_step_has_failed(sandbox, code, status):
    assert sandbox.run("", PIPELINE + sandbox.script(code)).wait() == status


def test_a_crash_in_teardown_is_a_success_under_preload_only(sandbox):
    job = sandbox.coordinator()
    code = f"{NO_CORE}{TEARDOWNS['in exit']}train()"
    sandbox.spawn(trainer(sandbox, code), preload(job.address))
    assert (job.wait(), job.incidents) == (0, [])


@pytest.mark.parametrize(("steps", "status"), [("100 * ATTEMPT + 100", 0), ("100", 139)])
def test_an_unknown_error_is_forgiven_again_once_training_is_past_it(sandbox, steps, status):
    code = f"{NO_CORE}train({steps})\nif ATTEMPT < 2: os.kill(os.getpid(), signal.SIGSEGV)"
    job = sandbox.run("--enable-job-restart", trainer(sandbox, code))
    assert (job.wait(), len(job.incidents)) == (status, 2)
