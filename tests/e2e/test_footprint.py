"""What supervising a job costs."""

from e2e.scenario import ours, trainer
from harness import proc_status


def test_a_two_worker_job_takes_20_mib_at_most(sandbox):
    job = sandbox.run("-n 2", trainer(sandbox, "train_until('go')"))
    job.wait_steps(ranks=2)
    sizes_kib = [int(proc_status(pid, "Pss", "smaps_rollup")) for pid in ours(sandbox)]
    assert 0 < sum(sizes_kib) <= 20 * 1024
