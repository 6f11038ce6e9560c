"""Jobs too large or too long to run, on a simulated clock: see scene.c."""

import json
import subprocess

import pytest

from e2e.monitor.observe import parse_metrics, request
from harness import BUILD_DIR, SOURCE_DIR, read

FLAGS = "--enable-job-restart --enable-job-hang-detection --job-hang-interval=30"
STORY = "idle=9 train=200 crash=2 idle=19 train=300 blame=5 idle=39 train=100"


def spawn(sandbox, ranks, acts, flags=FLAGS, name="run", **popen):
    (sandbox.path / name).mkdir(exist_ok=True)
    command = [BUILD_DIR / "tests/bin/scene", sandbox.path / name, ranks, flags, *acts.split()]
    return sandbox.spawn(command, **popen)


def play(sandbox, ranks, acts, flags=FLAGS, name="run"):
    """The metrics at the end."""
    assert spawn(sandbox, ranks, acts, flags, name).wait() == 0
    return parse_metrics(read(sandbox.path / name / "metrics.prom"))


def page_data(sandbox, name="run"):
    page = read(sandbox.path / name / "status.html")
    return json.loads(page.split('id="data">')[1].split("</script>")[0])


def test_the_page_holds_its_files_as_they_are(sandbox):
    play(sandbox, 1, "finish")
    files = (SOURCE_DIR / "libaimaster/monitor/page").iterdir()
    left_out = [
        file.name for file in files if read(file) not in read(sandbox.path / "run/status.html")
    ]
    assert left_out == ["embed.cmake"]


def test_every_second_of_a_job_is_accounted_for(sandbox):
    assert {
        'lost_seconds_total{phase="starting"}': 10,
        'lost_seconds_total{phase="stalled"}': 30,
        'lost_seconds_total{phase="recovering"}': 20 + 10,
        "goodput_ratio": pytest.approx(1 - 70 / 667),
        'recovery_duration_seconds_bucket{scope="job",le="10"}': 1,
        'recovery_duration_seconds_bucket{scope="job",le="30"}': 2,
        'detection_duration_seconds_sum{kind="hang"}': 30,
        'incidents_total{kind="failure",category="gpu_hardware"}': 1,
        'incidents_total{kind="hang",category="stuck_rank"}': 1,
        "steps_total": 6000,
        "step_duration_seconds": 0.1,
        "job_restarts_remaining": 1,
    }.items() <= play(sandbox, 8, STORY + " finish").items()


def test_an_attempt_that_died_before_any_step_was_lost_time(sandbox):
    found = play(sandbox, 2, "idle=50 crash=1 idle=49 train=100 finish")
    assert found["goodput_ratio"] == pytest.approx(0.5, abs=0.01)
    assert "running" not in [phase for phase, _ in page_data(sandbox)["spans"]]


def test_an_instance_that_restarts_alone_loses_its_share(sandbox):
    acts = "train=100 crash=2 idle=39 train=100 finish"
    found = play(sandbox, 4, acts, "--job-execution-mode=Async")
    assert found['lost_seconds_total{phase="recovering"}'] == 40 / 4
    assert found['restarts_total{scope="instance",cause="failure"}'] == 1
    assert found["steps_total"] == 2000


def test_gpus_are_summed_up_and_an_unknown_reading_is_left_out(sandbox):
    found = play(sandbox, 16, "train=1", "--per-rank-metrics")
    assert {
        "gpus": 16,
        "gpu_utilization_ratio": pytest.approx(0.96 * 7 / 8),
        "gpu_min_utilization_ratio": 0,
        "gpu_memory_used_bytes": 16 * 60 * 2**30,
        "gpu_max_temperature_celsius": 67,
        'node_gpu_temperature_celsius{node_name="gpu-0001",gpu="2"}': 62,
    }.items() <= found.items()
    assert sum(name.startswith("node_gpu_temperature") for name in found) == 14


def test_a_new_coordinator_after_every_act_changes_no_figure(sandbox):
    calm = play(sandbox, 8, STORY + " finish", name="calm")
    troubled = play(sandbox, 8, STORY.replace(" ", " die ") + " finish")
    changed = {
        name: troubled[name] - calm[name]
        for name in calm
        if troubled.get(name) != calm[name] and "info" not in name
    }
    assert changed == {"coordinator_restarts_total": 6 + 1, "events_total": 6 + 1}
    assert page_data(sandbox)["spans"] == page_data(sandbox, "calm")["spans"]


def test_a_weeks_history_and_a_flood_of_messages_stay_small(sandbox):
    found = play(sandbox, 1, "say=5000 train=300000 die train=300000 finish")
    points = page_data(sandbox)["points"]
    assert 512 <= len(points) <= 1025
    assert (points[0][2], points[-1][2], found["steps_total"]) == (10, 6e6, 6e6)
    assert len(read(sandbox.path / "run/steps.jsonl").splitlines()) < 10_000
    assert read(sandbox.path / "run/events.jsonl").count("saved a checkpoint") == 2 * 200


@pytest.mark.slow
def test_the_probes_tell_of_a_stuck_loop_and_of_the_end(sandbox):
    scene = spawn(sandbox, 8, "train=1 stall finish serve", stdin=subprocess.PIPE, bufsize=0)
    scene.wait_output("\n")
    address = scene.stdout.split()[1]
    paths = ("/metrics", "/healthz", "/readyz")
    assert [request(address, path).status for path in paths] == [503, 503, 503]
    scene.popen.stdin.write(b"\n")
    assert [request(address, path).status for path in paths] == [200, 200, 503]


@pytest.mark.slow
def test_100_000_ranks_have_the_series_of_eight(sandbox):
    acts = "train=2 crash=2 train=2"
    scene = spawn(sandbox, 100_000, acts + " serve", name="large", stdin=subprocess.PIPE)
    scene.wait_output("\n")
    large = parse_metrics(request(scene.stdout.split()[1], "/metrics").text)
    assert large['ranks{state="Running"}'] == large['instances{state="Running"}'] == 100_000
    assert large['nodes{state="Alive"}'] == large["gpus"] / 8 == 12_500
    assert len(large) == len(play(sandbox, 8, acts)) < 200
    scene.popen.stdin.close()
    assert scene.wait() == 0


@pytest.mark.slow
def test_the_page_finds_two_ranks_among_10_000(sandbox, browser):
    acts = "train=3 crash=1234 slow=7777 train=45 serve"
    scene = spawn(sandbox, 10_000, acts, stdin=subprocess.PIPE)
    scene.wait_output("\n")
    browser.open(f"http://{scene.stdout.split()[1]}/")
    assert browser.text("h1") == "Slowed by rank 7777 (worker-7777 on gpu-0972)"
    assert "1.6 times as long" in browser.text("#explanation")
    assert browser.text("#rank-states") == "10,000 running"
    assert browser.texts("#instances td:first-child")[:3] == [
        "worker-7777",
        "worker-1234",
        "worker-0",
    ]
    assert browser.evaluate("document.querySelectorAll('*').length") < 1000

    # The straggler's colour is found on the canvas, as an eye would find it.
    x, y = browser.evaluate("""{
        const grid = document.getElementById("grid");
        const {data} = grid.getContext("2d").getImageData(0, 0, grid.width, grid.height);
        const amber = new Uint32Array(data.buffer).indexOf(0xff2ca8f2);
        [amber % grid.width + 1, Math.floor(amber / grid.width) + 1];
    }""")
    browser.click("#grid", x, y)
    assert "Straggler" in browser.text("#tip")
    assert browser.texts("#instances td:first-child") == ["worker-7777"]
    assert browser.texts("#gpus b, #gpus p") == ["gpu-0972", "84% busy, 75% of memory, up to 67 °C"]

    browser.evaluate("document.getElementById('filter').select()")
    browser.call("Input.insertText", text=" GPU-0001 ")
    assert browser.texts("#instances td:first-child") == [f"worker-{i}" for i in range(8, 16)]
    browser.click("[data-key=memory]")
    assert browser.texts("#instances td:first-child")[:2] == ["worker-9", "worker-14"]
    scene.popen.stdin.close()
    assert scene.wait() == 0


@pytest.mark.slow
def test_an_async_worker_that_has_stopped_is_named_until_it_goes_on(sandbox, browser):
    stories = {
        "train=30": ("Training normally", []),
        "train=90": ("No progress from worker-1 on gpu-0000 for 1 min 30 s", ["Silent"]),
        "train=700": ("Running, but worker-1 (rank 1) on gpu-0000 hung", ["Culprit"]),
        "train=700 mute=99 train=5": ("Training normally", ["Earlier"]),
    }
    flags = "--job-execution-mode=Async --job-hang-interval=600"
    for number, (acts, expected) in enumerate(stories.items()):
        play(sandbox, 3, f"train=5 blame=1 mute=1 {acts}", flags, name=str(number))
        browser.open((sandbox.path / f"{number}/status.html").as_uri())
        assert (browser.text("h1"), browser.texts("#marked .pill")) == expected
