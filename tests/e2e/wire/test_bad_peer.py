"""A peer with the job's token misbehaves towards a live coordinator, while a job runs."""

import pytest

from e2e.scenario import RETRY, WAITER
from harness import BUILD_DIR


@pytest.fixture
def job(sandbox):
    sandbox.env["AIMASTER_TOKEN"] = "the token of this test"
    coordinator = sandbox.coordinator(RETRY + " --node-timeout=1h")
    coordinator.node = sandbox.run(f"--coordinator {coordinator.address}", WAITER, run_dir="node")
    coordinator.wait_mark("started.worker-0.0")
    return coordinator


def commit(job, deed):
    port = job.address.removeprefix("127.0.0.1:")
    peer = job.sandbox.spawn([BUILD_DIR / "tests/bin/bad_peer", port, deed])
    assert peer.wait() == 0
    return peer.stdout


def finish_unharmed(job):
    """Returns the counts that are not zero."""
    job.sandbox.touch("go")
    assert (job.node.wait(), job.wait()) == (0, 0)
    assert (job.report["status"], job.incidents) == ("Succeeded", [])
    assert job.instances("restarts") == {"worker-0": 0}
    return {why: count for why, count in job.report["dropped"].items() if count}


@pytest.mark.parametrize(
    ("deed", "dropped"),
    [("malformed", {"malformed": 8}), ("oversized", {"oversized": 1}), ("huge", {})],
)
def test_a_bad_message_is_dropped(job, deed, dropped):
    commit(job, deed)
    assert finish_unharmed(job) == dropped


def test_a_message_of_another_version_is_refused_with_the_reason(job):
    assert "refused: it is of another release" in commit(job, "version")
    assert finish_unharmed(job) == {"malformed": 1}


def test_a_flood_is_dropped_past_its_burst(job):
    commit(job, "flood")
    dropped = finish_unharmed(job)
    assert list(dropped) == ["too_frequent"]
    assert dropped["too_frequent"] <= 20_001 - 5_000


def test_the_coordinators_public_key_alone_admits_nobody(job):
    commit(job, "key")
    job.wait_for(lambda: job.report["dropped"]["unauthenticated"], "the count")
    assert list(finish_unharmed(job)) == ["unauthenticated"]


def test_the_same_message_within_the_limits_stops_the_job(job):
    commit(job, "stop")
    assert (job.wait(), job.report["status"]) == (143, "Stopped")
