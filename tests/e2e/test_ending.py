"""When a job ends, with which status, and what it says then."""

import pytest

from e2e.scenario import messages, shell, trainer
from harness import alive


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("true", 0),
        ("echo 'RuntimeError: CUDA error: out of memory' >&2", 0),
        ("exit 1", 1),
        ("exit 255", 255),
        ("kill -SEGV $$", 139),
        ("kill -TERM $$", 143),
        ("no-such-program", 127),
    ],
)
def test_the_status_is_the_workers(sandbox, code, status):
    job = sandbox.run("", shell(f"ulimit -c 0; {code}"))
    assert job.wait() == status
    assert job.report["exit_code"] == status
    assert job.report["status"] == ("Failed" if status else "Succeeded")


def test_the_summary_says_why_the_job_failed_and_where_to_look(sandbox):
    code = """
        train_until("never" if NAME == "worker-0" else "training.worker-0.0")
        raise KeyError("learning_rate")
    """
    job = sandbox.run("-n 2", trainer(sandbox, code))
    assert job.wait() == 1
    said = messages(job)
    for text in ("worker-1", "KeyError: 'learning_rate'", "logs/worker-1.0.log"):
        assert text in said
    # The summary comes last, where the user looks.
    assert not job.stderr.splitlines()[-1].startswith("[worker")
    assert job.report["reason"]


def test_servers_are_stopped_when_the_workers_have_finished(sandbox):
    code = """
        mark("started")
        if NAME == "ps-0":
            hang()
        wait("started.ps-0.0")
    """
    job = sandbox.run("--role ps=1 --role worker=2", trainer(sandbox, code))
    assert job.wait() == 0
    assert (job.report["status"], job.incidents) == ("Succeeded", [])
    assert not alive(job.wait_mark("started.ps-0.0"))


def test_by_default_the_job_waits_for_every_worker(sandbox):
    code = "mark('started')\nif NAME == 'worker-0': wait('go'); mark('finished')"
    job = sandbox.run("--role chief=1 --role worker=1", trainer(sandbox, code))
    chief = job.wait_mark("started.chief-0.0")
    job.wait_for(lambda: not alive(chief), "the chief to finish")
    assert "Running" in job.control("status").stdout
    sandbox.touch("go")
    assert job.wait() == 0
    job.wait_mark("finished.worker-0.0")


def test_chiefworker_ends_the_job_with_the_chief(sandbox):
    command = shell("[ $AIMASTER_ROLE = chief ] || exec sleep 10240")
    job = sandbox.run("--role chief=1 --role worker=2 --success-policy=ChiefWorker", command)
    assert job.wait() == 0
    assert job.incidents == []


def test_an_evaluator_gets_time_to_finish(sandbox):
    code = """
        if NAME == "evaluator-0":
            wait("done.worker-0.0")
            time.sleep(1)
        mark("done")
    """
    job = sandbox.run("--role worker=1 --role evaluator=1", trainer(sandbox, code))
    assert job.wait() == 0
    job.wait_mark("done.evaluator-0.0")


def test_an_evaluator_that_never_finishes_is_stopped_which_is_no_fault(sandbox):
    command = shell("[ $AIMASTER_ROLE = worker ] || exec sleep 10240")
    job = sandbox.run("--role worker=1 --role evaluator=1 --job-exit-hang-interval=0.3", command)
    assert job.wait() == 0
    assert job.incidents == []
