"""Restarts and stops that other supervisors get wrong."""

import shlex
import signal

from e2e.scenario import RETRY, trainer
from harness import free_address, words


def test_a_setsid_child_does_not_keep_the_port(sandbox):
    code = f"""
        import socket

        listener = socket.create_server(("127.0.0.1", {free_address().split(":")[1]}))
        if ATTEMPT == 0:
            if os.fork() == 0:
                os.setsid()
                mark("detached")
                hang()
            wait("detached.worker-0.0")
            crash()
    """
    job = sandbox.run(RETRY, trainer(sandbox, code))
    assert job.wait() == 0
    assert job.actions() == ["restart_job"]


def test_an_orphan_that_ignores_sigterm_is_gone_before_any_instance_starts_again(sandbox):
    code = """
        import fcntl

        device = open("device", "w")
        if ATTEMPT == 1:
            fcntl.flock(device, fcntl.LOCK_SH | fcntl.LOCK_NB)
        elif NAME == "worker-0":
            wait("locked.worker-1.0")
            crash()
        else:
            if os.fork() == 0:
                os.setsid()
                if os.fork() != 0:
                    os._exit(0)
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                fcntl.flock(device, fcntl.LOCK_EX)
                mark("locked")
            hang()
    """
    job = sandbox.run(f"-n 2 {RETRY}", trainer(sandbox, code))
    assert job.wait() == 0
    assert job.actions() == ["restart_job"]


def test_sigterm_reaches_a_trainer_under_a_shell_and_it_gets_time_to_save(sandbox):
    code = """
        def save(*_):
            time.sleep(2)
            mark("saved")
            sys.exit(0)

        signal.signal(signal.SIGTERM, save)
        mark("started")
        hang()
    """
    wrapped = shlex.join(words(trainer(sandbox, code))) + "; true"
    job = sandbox.run("--grace-period=1h", ["sh", "-c", wrapped])
    job.wait_mark("started.worker-0.0")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    job.wait_mark("saved.worker-0.0")


def test_loaders_live_until_the_trainer_has_saved(sandbox):
    code = """
        def save(*_):
            time.sleep(1)
            if os.waitpid(-1, os.WNOHANG) == (0, 0):
                mark("saved")
            sys.exit(0)

        train()
        for _ in range(2):
            if os.fork() == 0:
                hang()
        signal.signal(signal.SIGTERM, save)
        train_until("never")
    """
    job = sandbox.run("--grace-period=1h", trainer(sandbox, code))
    job.wait_mark("training.worker-0.0")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    job.wait_mark("saved.worker-0.0")
    assert sandbox.processes() == []


def test_a_kill_at_the_same_step_is_the_same_error(sandbox):
    flags = f"{RETRY} --max-num-of-job-restart=9 --max-num-of-same-error=2"
    job = sandbox.run(flags, trainer(sandbox, "train(5); crash()"))
    assert job.wait() == 137
    assert job.actions() == ["restart_job", "restart_job", "fail_job"]
    assert len({incident["fingerprint"] for incident in job.incidents}) == 1
    assert job.ranks("step") == {0: 5}


def test_a_preempted_job_that_exits_0_is_stopped_not_succeeded(sandbox):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        train_until("never")
    """
    job = sandbox.run(RETRY, trainer(sandbox, code))
    job.wait_mark("training.worker-0.0")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert (job.report["status"], job.incidents) == ("Stopped", [])
