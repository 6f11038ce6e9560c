"""The flags and workers that many tests share."""

import os
import shutil
import textwrap
from pathlib import Path

import harness

C_TRAINER = harness.BUILD_DIR / "examples/trainer"

# Only the time after the first step is short, so a slow start is never taken for a hang.
INTERVAL_S = 1
HANGS = f"--enable-job-hang-detection --job-hang-interval={INTERVAL_S} --job-startup-timeout=1h"
RETRY = "--enable-job-restart --fault-tolerant-policy=OnFailure"
ASYNC = "--job-execution-mode=Async --fault-tolerant-policy=OnFailure"

# A worker that leaves the mark "started", and exits 0 once the file "go" appears.
WAITER = [
    "sh",
    "-c",
    "echo $$ > started.$AIMASTER_INSTANCE.$AIMASTER_ATTEMPT; until [ -e go ]; do sleep 0.05; done",
]


def shell(code):
    return ["sh", "-c", textwrap.dedent(code)]


def with_disk(sandbox, options):
    """A prefix for a command, which alone sees a tmpfs with those options at ./disk."""
    (sandbox.path / "disk").mkdir()
    mount = f"mount -t tmpfs -o {options} none disk"
    return ["unshare", "--mount", *shell(mount + ' && exec "$0" "$@"')]


def trainer(sandbox, code):
    """The command for a Python script that can use all of worker.py."""
    shutil.copy(Path(__file__).with_name("worker.py"), sandbox.path)
    return sandbox.script("from worker import *\n" + textwrap.dedent(code))


def ours(sandbox):
    """The pids of the sandbox's agents, coordinators and keepers."""
    pids = sandbox.processes()
    return [pid for pid in pids if is_aimaster(pid)]


def is_aimaster(pid):
    try:
        return os.path.samefile(f"/proc/{pid}/exe", harness.AIMASTER)
    except (FileNotFoundError, ProcessLookupError):
        return False


def messages(process):
    """What aimaster itself wrote to standard error, without the instances' lines."""
    return "\n".join(line for line in process.stderr.splitlines() if not line.startswith("["))


def assert_refused(process, *expected, status=2):
    """One message, which holds each of the expected texts."""
    assert process.wait() == status
    assert process.stdout == ""
    assert process.stderr.startswith("aimaster: ")
    assert sum(line.startswith("aimaster: ") for line in process.stderr.splitlines()) == 1
    for text in expected:
        assert str(text) in process.stderr
