"""Each call of the C API, followed to its effect on the job."""

import os
import signal

import pytest

from e2e.scenario import C_TRAINER, HANGS, INTERVAL_S, messages, trainer

NO_HANGS = "--enable-job-hang-detection --job-hang-interval=1h"


def final_weights(output):
    [line] = [line for line in output.splitlines() if line.startswith("final weights")]
    return line


def test_the_c_trainer_survives_a_crash_and_a_hang_with_the_same_weights(sandbox):
    alone = sandbox.spawn([C_TRAINER, "alone", 400])
    flags = "--enable-job-restart --enable-job-hang-detection --job-hang-interval=2"
    job = sandbox.run(f"{flags} --job-startup-timeout=1h", [C_TRAINER, "checkpoint", 400])
    for attempt, number in enumerate([signal.SIGKILL, signal.SIGSTOP]):
        job.wait_for(lambda n=attempt: "loss" in job.log(attempt=n), "a checkpoint")
        os.kill(int(job.log(attempt=attempt).split()[1]), number)
    assert (job.wait(), alone.wait()) == (0, 0)
    assert [incident["kind"] for incident in job.incidents] == ["failure", "hang"]
    assert "starts at step 0" not in job.log(attempt=2)
    assert final_weights(job.log(attempt=2)) == final_weights(alone.stdout)
    assert job.ranks("step") == {0: 400}


def test_the_c_trainer_is_not_restarted_on_a_damaged_checkpoint(sandbox):
    (sandbox.path / "checkpoint").write_text("short")
    job = sandbox.run("--enable-job-restart", [C_TRAINER, "checkpoint"])
    assert job.wait() == 1
    assert [(i["verdict"], i["action"]) for i in job.incidents] == [("fatal", "fail_job")]
    assert "not a readable checkpoint" in messages(job)


def test_the_last_step_of_a_short_lived_rank_is_reported(sandbox):
    job = sandbox.run("-n 2", trainer(sandbox, "aim.aimaster_step(2**40); os._exit(0)"))
    assert job.wait() == 0
    assert job.ranks("step") == {0: 2**40, 1: 2**40}


def test_a_section_may_be_silent_and_its_end_restores_the_interval(sandbox):
    code = f"""
        train()
        aim.aimaster_section_begin(b"checkpoint", 3_600_000)
        time.sleep({3 * INTERVAL_S})
        mark("saved")
        aim.aimaster_section_end(b"checkpoint")
        hang()
    """
    job = sandbox.run(HANGS, trainer(sandbox, code))
    assert job.wait() == 124
    job.wait_mark("saved.worker-0.0")


def test_a_section_that_overruns_its_timeout_is_a_hang(sandbox):
    code = "train(); aim.aimaster_section_begin(b'evaluation', 300); hang()"
    job = sandbox.run(NO_HANGS, trainer(sandbox, code))
    assert job.wait() == 124
    assert "evaluation" in messages(job)


def test_a_rank_shortens_the_hang_interval(sandbox):
    code = "train(); aim.aimaster_set_hang_interval(300); hang()"
    assert sandbox.run(NO_HANGS, trainer(sandbox, code)).wait() == 124


def test_a_rank_lengthens_the_hang_interval(sandbox):
    code = f"aim.aimaster_set_hang_interval(3_600_000); train(); time.sleep({3 * INTERVAL_S})"
    job = sandbox.run(HANGS, trainer(sandbox, code))
    assert job.wait() == 0
    assert job.incidents == []


@pytest.mark.parametrize(
    ("code", "restarts"),
    [
        ("aim.aimaster_report_error(b'the feed is late', 1); sys.exit(1)", 2),
        ("aim.aimaster_report_error(b'the loss is NaN', 2); crash()", 0),
        ("aim.aimaster_report_error(b'withdrawn', 2); train(); fail('who knows')", 1),
        ("aim.aimaster_add_retryable_error(b'shard_17')\nraise KeyError('shard_17')", 2),
        ("aim.aimaster_add_retryable_error(b'shard_17')\nraise KeyError('other')", 0),
    ],
)
def test_a_rank_gives_its_own_verdict(sandbox, code, restarts):
    job = sandbox.run("--enable-job-restart --max-num-of-job-restart=2", trainer(sandbox, code))
    assert job.wait() != 0
    assert job.actions() == ["restart_job"] * restarts + ["fail_job"]


def test_a_hung_c_program_is_shown_by_its_source_line(sandbox):
    (sandbox.path / "stuck.c").write_text("#include <unistd.h>\nint main(void) {\n pause();\n}\n")
    assert sandbox.spawn("cc -g stuck.c -o stuck").wait() == 0
    job = sandbox.run("--enable-job-hang-detection --job-hang-interval=2", ["./stuck"])
    assert job.wait() == 124
    assert job.incidents[0]["location"] == "stuck.c:3 in main"


def test_a_message_is_shown_and_kept(sandbox):
    code = "aim.aimaster_message(b'epoch 3 took long'); aim.aimaster_message(b'bad \\xff byte')"
    job = sandbox.run("", trainer(sandbox, code))
    assert job.wait() == 0
    for text in ("epoch 3 took long", "byte"):
        assert text in messages(job)
        assert text in str(job.report["messages"])


def test_a_rank_learns_that_it_should_stop(sandbox):
    code = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while not aim.aimaster_should_stop():
            train()
            time.sleep(0.02)
        mark("saved")
    """
    job = sandbox.run("--grace-period=1h", trainer(sandbox, code))
    job.wait_steps(ranks=1)
    assert job.control("stop").status == 0
    assert job.wait() == 143
    job.wait_mark("saved.worker-0.0")
