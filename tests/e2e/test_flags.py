"""Flags in the forms that users type and paste."""

import re

import pytest

from e2e.scenario import messages, shell

PASTED = (
    "  --job-execution-mode=Sync   --enable-job-restart=True \\\n"
    "\t--fault-tolerant-policy=OnFailure \\\n --max-num-of-job-restart 2\n"
)
TWO_RESTARTS = ["restart_job", "restart_job", "fail_job"]


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--enable-job-restart=True --fault-tolerant-policy=OnFailure", {}),
        ("--enable-job-restart True --fault-tolerant-policy OnFailure", {}),
        ("--fault-tolerant-policy=onfailure --enable-job-restart", {}),
        ("--enable-job-restart=1 --fault-tolerant-policy=ONFAILURE --execution-mode sync", {}),
        ("--enable-job-restart=YES --fault-tolerant-policy=OnFailure", {}),
        ("--enable-job-restart", {"AIMASTER_ARGS": "--fault-tolerant-policy=OnFailure"}),
    ],
)
def test_forms(sandbox, flags, env):
    job = sandbox.run(f"--max-num-of-job-restart=2 {flags}", shell("exit 3"), env)
    assert job.wait() == 3
    assert job.actions() == TWO_RESTARTS


@pytest.mark.parametrize("text", [PASTED, PASTED.replace("\n", "\r\n")], ids=["lf", "crlf"])
@pytest.mark.parametrize("way", ["flag", "environment"])
def test_a_pasted_string(sandbox, text, way):
    if way == "flag":
        job = sandbox.run(["--error-monitoring-args", text], shell("exit 3"))
    else:
        job = sandbox.run("", shell("exit 3"), {"AIMASTER_ARGS": text})
    assert job.wait() == 3
    assert job.actions() == TWO_RESTARTS


def test_the_command_line_wins_over_the_environment(sandbox):
    job = sandbox.run("--enable-job-restart=False", shell("exit 3"), {"AIMASTER_ARGS": PASTED})
    assert job.wait() == 3
    assert job.actions() == ["fail_job"]


@pytest.mark.parametrize("interval", ["0.3", "0.3s", "0.005m", "0.0001h"])
def test_durations(sandbox, interval):
    job = sandbox.run(f"--enable-job-hang-detection --job-hang-interval {interval}", "sleep 10240")
    assert job.wait() == 124


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--enable-log-hang-detection=True --log-hang-interval-in-seconds=1", "hang"),
        (
            "--enable-pod-completed-detection=True --pod-completed-interval-in-seconds=1",
            "exit_hang",
        ),
    ],
)
def test_older_names_of_the_hang_flags(sandbox, flags, kind):
    job = sandbox.run(f"-n 2 {flags}", shell("[ $RANK = 0 ] || exec sleep 10240"))
    assert job.wait() == 124
    assert [incident["kind"] for incident in job.incidents] == [kind]


def test_older_names_of_the_async_flags(sandbox):
    flags = "-n 2 --execution-mode=Async --max-tolerate-failure-rate=0.5"
    job = sandbox.run(f"{flags} --fault-tolerant-policy=Never", shell("exit $RANK"))
    assert job.wait() == 0
    assert job.actions() == ["none"]


def test_flags_that_do_nothing_here_are_accepted_with_a_warning(sandbox):
    flags = "--enable-local-detection=True --enable-perftracker --enable-c4d-hang-detection=True"
    job = sandbox.run(flags, "true")
    assert job.wait() == 0
    assert "--enable-local-detection" in messages(job)
    assert "--enable-perftracker" in messages(job)
    assert "c4d" not in messages(job)


def test_help_and_version(sandbox):
    overview = sandbox.aimaster("--help")
    assert overview.status == 0
    for command in ("run", "coordinator", "status", "logs", "restart", "stop"):
        assert command in overview.stdout
        result = sandbox.aimaster([command, "--help"])
        assert (result.status, result.stderr) == (0, "")
        assert "--run-dir" in result.stdout
    assert "--job-hang-interval" in sandbox.aimaster("run --help").stdout
    version = sandbox.aimaster("--version")
    assert version.status == 0
    assert re.fullmatch(r"aimaster \d+\.\d+\.\d+\n", version.stdout)
