"""The status page of real jobs, in a real browser."""

import signal

import pytest

from e2e.cluster import Cluster
from e2e.monitor.observe import HTTP, MARKUP, http_address, metrics, wait_event
from e2e.scenario import ASYNC, HANGS, RETRY, WAITER, trainer
from harness import wait_for

pytestmark = pytest.mark.slow


def assert_markup_is_text(browser):
    assert MARKUP in browser.text("#events")
    assert MARKUP in browser.text("#incident-1 > summary")
    browser.wait_text("#incident-1 pre.log", f"a line with {MARKUP}")
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 2]


def test_the_page_follows_a_restart_and_stays_as_a_file(sandbox, browser):
    code = f"""
        if ATTEMPT == 0:
            aim.aimaster_message({MARKUP.encode()!r})
            train_until("crash" if NAME == "worker-2" else "never")
            print("a line with", {MARKUP!r})
            raise RuntimeError({MARKUP!r})
        wait("resume")
        train_until("go")
    """
    job = sandbox.run(f"-n 3 {RETRY} {HTTP}", trainer(sandbox, code))
    page = f"http://{http_address(job)}/"
    browser.open(page)
    browser.wait_text("h1", "Training normally")
    browser.wait_text("#rank-states", "3 running")
    browser.wait_text("#instances", "MiB")
    assert browser.text("#connection") == "Live"

    sandbox.touch("crash")
    browser.wait_text("h1", "Recovering: worker-2 (rank 2)")
    assert MARKUP in browser.text("#explanation")
    assert browser.text("#marked").startswith("Culprit")
    assert browser.texts("#instances td")[0] == "worker-2"
    assert_markup_is_text(browser)

    browser.evaluate("getSelection().selectAllChildren(document.querySelector('pre.log'))")
    sandbox.touch("resume")
    browser.wait_text("h1", "Training normally")
    browser.wait_text("#incident-1 .facts", "recovered")
    assert "a line with" in browser.evaluate("getSelection().toString()")
    assert browser.text("#marked").startswith("Earlier")
    assert len(browser.texts("#timeline .curve")) == 2
    browser.point("#timeline a")
    browser.wait_text("#tip", MARKUP)

    sandbox.touch("go")
    browser.wait_text("h1", "Succeeded after")
    assert job.wait() == 0
    assert all(url.startswith(page) for url in browser.requests())
    seen_live = browser.text("#verdict, #figures, #phases, #incidents, #events")

    saved = (job.run_dir / "status.html").rename(sandbox.path / "alone.html").as_uri()
    browser.open(saved)
    assert_markup_is_text(browser)
    assert browser.text("#verdict, #figures, #phases, #incidents, #events") == seen_live
    assert browser.requests() == [saved]


def test_a_failed_jobs_file_shows_who_hung_and_where_on_a_phone(sandbox, browser):
    code = """
        def load_batch():
            hang()

        train(5)
        mark("stepped")
        for peer in range(4):
            while not Path(f"stepped.worker-{peer}.0").exists():
                time.sleep(0.02)
                train()
        load_batch() if NAME == "worker-1" else time.sleep(999)
    """
    job = sandbox.run(f"-n 4 {HANGS}", trainer(sandbox, code))
    assert job.wait() == 124
    browser.resize(360, 700)
    browser.open((job.run_dir / "status.html").as_uri())
    assert browser.text("h1").startswith("Failed: worker-1 (rank 1)")
    assert "--enable-job-restart is off" in browser.text("#explanation")
    [culprit, others] = browser.texts(".group[open]")
    assert culprit.startswith("Culprit worker-1") and "in load_batch" in culprit
    assert others.startswith("ranks 0, 2-3")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_and_the_metrics_follow_a_lost_node(sandbox, browser):
    flags = f"-n 2 {ASYNC} --node-timeout=5"
    cluster = Cluster(sandbox, 2, flags, trainer(sandbox, "train_until('go')"))
    job = cluster.node(0, HTTP)
    browser.open(f"http://{http_address(job)}/")
    browser.wait_text("#verdict", "node 1 is missing")
    assert metrics(job)['nodes{state="Missing"}'] == 1
    second = cluster.node(1)
    browser.wait_text("h1", "Training normally")
    second.signal(signal.SIGKILL)
    browser.wait_text("h1", "1 node lost")
    assert "has been silent" in browser.text("#explanation")
    assert {'nodes{state="Alive"}': 1, 'nodes{state="Lost"}': 1}.items() <= metrics(job).items()
    cluster.node(None)
    browser.wait_text("h1", "Training normally")
    assert {"worker-2", "worker-3"} <= set(browser.texts("#timeline text"))
    assert metrics(job)['restarts_total{scope="instance",cause="node_lost"}'] == 2


def test_a_job_that_only_prints_is_not_called_healthy(sandbox, browser):
    code = """
        import random

        train(5)
        while not Path("resume").exists():
            print("retrying", "".join(random.choices("ghijklmnopqrstuvwxyz", k=12)))
            time.sleep(0.1)
        train_until("go")
    """
    job = sandbox.run(
        f"--job-hang-interval=6 --job-startup-timeout=1h {HTTP}", trainer(sandbox, code)
    )
    browser.open(f"http://{http_address(job)}/")
    browser.wait_text("h1", "No step for")
    found = metrics(job)
    assert found["last_step_timestamp_seconds"] < found["last_progress_timestamp_seconds"]
    sandbox.touch("resume")
    browser.wait_text("h1", "Training normally")


def test_the_hang_interval_is_the_programs_own(sandbox):
    job = sandbox.run(
        HTTP, trainer(sandbox, "aim.aimaster_set_hang_interval(7200_000); train_until('go')")
    )
    job.wait_for(lambda: metrics(job)["hang_interval_seconds"] == 7200, "the interval")


def test_a_job_that_failed_before_any_step_claims_no_goodput(sandbox, browser):
    job = sandbox.run("", ["false"])
    assert job.wait() == 1
    browser.open((job.run_dir / "status.html").as_uri())
    assert "%" not in browser.text("#figures")


def test_a_page_says_when_its_coordinator_has_gone(sandbox, browser):
    job = sandbox.run(HTTP, WAITER)
    wait_event(job, "running")
    browser.open(f"http://{http_address(job)}/")
    assert browser.text("h1") == "Running, with no step counted yet"
    job.signal(signal.SIGKILL)
    browser.wait_text("h1", "The coordinator does not answer")
    wait_for(lambda: "does not answer" in browser.evaluate("document.title"), "the title")
