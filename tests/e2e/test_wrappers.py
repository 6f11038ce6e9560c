"""Training under the scripts and programs that people wrap it in."""

import gzip
import signal
import sys

import pytest

from e2e.scenario import messages, trainer

SAVER = """
    def save(number, frame):
        time.sleep(0.5)
        mark("saved")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGUSR1, lambda *_: mark("warned"))
    mark("started")
    while True:
        time.sleep(0.05)
"""


def bash(code):
    return ["bash", "-c", code]


def test_an_error_that_passes_through_a_filter_is_still_diagnosed(sandbox):
    stamp = 'while read -r line; do echo "$(date +%T) $line"; done'
    command = bash(f'exec > >({stamp}) 2>&1; "$0" -c "import no_such_module"')
    job = sandbox.run("--enable-job-restart", [*command, sys.executable])
    assert job.wait() == 1
    assert job.actions() == ["fail_job"]
    assert "no_such_module" in job.incidents[0]["summary"]


def test_a_filter_finishes_its_file(sandbox):
    job = sandbox.run("", bash("exec > >(gzip > log.gz); seq 100000"))
    assert job.wait() == 0
    assert gzip.decompress((sandbox.path / "log.gz").read_bytes()).endswith(b"\n100000\n")


@pytest.mark.parametrize(
    "wrapper",
    [["flock", "lock"], ["timeout", "1h"], bash('"$0" "$@" 2>&1 | tee log')],
    ids=["flock", "timeout", "tee"],
)
def test_signals_pass_a_wrapper_and_reach_a_trainer_with_no_rank(sandbox, wrapper):
    job = sandbox.run("", wrapper + trainer(sandbox, SAVER))
    job.wait_mark("started.worker-0.0")
    job.signal(signal.SIGUSR1)
    job.wait_mark("warned.worker-0.0")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert (sandbox.path / "saved.worker-0.0").exists()
    assert job.incidents == []


def test_ctrl_c_reaches_a_background_job_that_ignores_it(sandbox):
    job = sandbox.run(
        "--grace-period=1h", bash('"$0" "$@" & wait') + trainer(sandbox, "\n    train()" + SAVER)
    )
    job.wait_mark("started.worker-0.0")
    job.signal(signal.SIGINT)
    assert job.wait() == 130
    assert (sandbox.path / "saved.worker-0.0").exists()


def test_a_failure_that_a_pipeline_hides_is_told(sandbox):
    command = bash('"$0" "$@" 2>&1 | cat') + trainer(sandbox, "train(); raise KeyError('label')")
    job = sandbox.run("--enable-job-restart", command)
    assert job.wait() == 0
    assert "KeyError: 'label'" in messages(job)
    assert "pipefail" in messages(job)
