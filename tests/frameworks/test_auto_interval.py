"""--job-hang-interval=auto, on the gaps of real processes."""

import pytest

from e2e.scenario import messages, trainer
from frameworks.hangs import DETECT

pytestmark = pytest.mark.slow

AUTO = f"{DETECT} --job-hang-interval=auto --job-hang-interval-floor=3"


def test_it_learns_warns_and_remembers_across_a_restart(sandbox):
    code = """
        if ATTEMPT == 0:
            train()
            wait("seen")
            time.sleep(2)
            train(30)
        else:
            train()  # too few steps to learn from
        hang()
    """
    job = sandbox.run(f"{AUTO} --max-num-of-job-restart=1", trainer(sandbox, code))
    job.wait_steps(ranks=1)
    assert job.report["hang_interval"] == 1800
    sandbox.touch("seen")
    assert job.wait() == 124
    assert job.actions() == ["restart_job", "fail_job"]
    learned = job.report["hang_interval"]
    assert 5.5 <= learned < 1800
    for incident in job.incidents:
        assert float(incident["summary"].split()[3]) >= learned - 0.1
    *before_each, _ = messages(job).split("aimaster: hang:")
    assert [text.count("more make a hang") for text in before_each] == [1, 1]


def test_a_first_silent_evaluation_is_spared_and_a_later_sleep_is_not(sandbox):
    code = """
        train(30)
        end = time.monotonic() + 7
        while NAME == "worker-0" and time.monotonic() < end:
            pass
        mark("evaluated")
        wait("evaluated.worker-0.0")
        hang()
    """
    job = sandbox.run(f"-n 2 {AUTO} --max-num-of-job-restart=0", trainer(sandbox, code))
    assert job.wait() == 124
    assert (sandbox.path / "evaluated.worker-0.0").exists()
    assert job.actions() == ["fail_job"]
