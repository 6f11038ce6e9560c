"""The service is killed, or its disk is full, and no job is lost or started twice."""

import contextlib
import http.client
import json
import os
import signal
from pathlib import Path

import pytest

import harness
from e2e.scenario import with_disk
from e2e.service.dlc import WAITER, Refusal, Service, job_fields, spec
from harness import read, wait_for

pytestmark = pytest.mark.slow


def status_on_disk(service, id):
    return json.loads(read(service.run_dir(id) / "report.json") or "{}").get("status")


def test_a_killed_service_finds_its_jobs_and_its_queue_again(sandbox):
    service = Service(sandbox, "--capacity gpu=2")
    command = f"echo $CUDA_VISIBLE_DEVICES; {WAITER}; echo done"
    ends, stays, low, high = (
        service.submit(command, [spec(GPU="1")], name=name)
        for name in ("ends", "stays", "low", "high")
    )
    service.wait_status(high, "Queuing")
    service.call("UpdateJob", high, Priority=5)
    wait_for(lambda: len(service.starts()) == 2, "two jobs to start")
    os.killpg(service.process.pid, signal.SIGKILL)
    service.process.wait()
    sandbox.touch("go-ends")
    wait_for(lambda: status_on_disk(service, ends) == "Succeeded", "a job to end unwatched")

    service.start()
    assert service.wait_end(ends)["Status"] == "Succeeded"
    assert service.wait_logs(high) == ["0"], "the GPU that was freed, and not the one in use"
    assert [service.get(id)["Status"] for id in (stays, low)] == ["Running", "Queuing"]
    sandbox.touch("go")
    assert {service.wait_end(id)["Status"] for id in (stays, low, high)} == {"Succeeded"}
    assert service.logs(stays) == ["1", "done"]
    assert sorted(service.starts()) == ["ends", "high", "low", "stays"]


@pytest.mark.parametrize("call", ["fsync,fdatasync", "mkdir,mkdirat", "clone,fork"])
def test_a_kill_at_each_step_of_a_start_loses_and_doubles_nothing(sandbox, call):
    """strace kills the service as it makes its Nth call of that kind, for one N after another."""
    service = Service(sandbox)
    sandbox.touch("go")
    answered = []
    for count in range(1, 20):
        service.process.signal(signal.SIGTERM)
        service.process.wait()
        calls = ",".join(f"?{name}" for name in call.split(","))
        inject = f"inject={calls}:signal=KILL:when={count}"
        service.start(["strace", "-o", "/dev/null", "-e", inject])
        body = json.dumps(job_fields(WAITER, name=f"job{count}")).encode()
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            answered.append(service.raw("POST", "/api/v1/jobs", body)["JobId"])
        name = f"job{count}"
        wait_for(lambda name=name: not service.process.running or name in service.starts(), name)
        if service.process.running:
            break
        service.start()
        for job in service.call("ListJobs")["Jobs"]:
            service.wait_end(job["JobId"])
    assert 1 < count < 19, "it was killed at least once, and at last not at all"
    children = Path(f"/proc/{service.process.pid}/task/{service.process.pid}/children")
    for pid in read(children).split():
        os.kill(int(pid), signal.SIGKILL)
    service.process.wait()
    service.start()
    jobs = [service.wait_end(job["JobId"]) for job in service.call("ListJobs")["Jobs"]]
    assert {job["Status"] for job in jobs} == {"Succeeded"}
    assert set(answered) <= {job["JobId"] for job in jobs}
    assert sorted(service.starts()) == sorted(job["DisplayName"] for job in jobs)


def test_a_launch_that_outlives_its_service_and_comes_late_gives_way(sandbox):
    service = Service(sandbox)
    service.kill()
    # Only the launch calls setsid, and there it is held.
    service.start(["strace", "-Dfo", "trace", "-e", "setsid", "-e", "inject=setsid:signal=STOP"])
    id = service.submit(WAITER)
    wait_for(lambda: "stopped by SIGSTOP" in read(sandbox.path / "trace"), "the launch")
    service.restart()
    late = int(read(sandbox.path / "trace").split()[0])
    sandbox.touch("go")
    assert service.wait_end(id)["Status"] == "Succeeded"
    os.kill(late, signal.SIGCONT)
    wait_for(lambda: not harness.alive(late), "the late launch to exit")
    assert service.starts() == ["job"]
    assert "holds a" not in read(service.run_dir(id) / "console.log"), "it never ran aimaster"


def test_a_job_that_dies_with_the_machine_fails_and_frees_its_room(sandbox):
    service = Service(sandbox, "--capacity cpu=2")
    lost, queued = (service.submit(WAITER, name=name) for name in ("lost", "queued"))
    wait_for(service.starts, "the first job")
    service.wait_status(lost, "Running")
    service.kill()
    [run] = (pid for pid in sandbox.processes() if f"--job-id={lost}" in harness.command_line(pid))
    os.kill(run, signal.SIGKILL)
    service.start()
    job = service.wait_end(lost)
    assert (job["Status"], job["ReasonCode"]) == ("Failed", "JobLost")
    sandbox.touch("go-queued")
    assert service.wait_end(queued)["Status"] == "Succeeded"
    assert service.starts() == ["lost", "queued"]


def test_a_job_that_no_longer_fits_waits_and_holds_nobody_up(sandbox):
    service = Service(sandbox, "--capacity gpu=2")
    small, wide = (service.submit(WAITER, [spec(GPU=count)]) for count in "12")
    service.wait_status(wide, "Queuing")
    service.flags = "--capacity gpu=1"
    service.restart()
    sandbox.touch("go")
    service.wait_end(small)
    assert service.wait_end(service.submit("true", [spec(GPU="1")]))["Status"] == "Succeeded"
    assert "can never fit" in service.get(wide)["ReasonMessage"]


def test_a_time_limit_that_has_passed_meanwhile_stops_the_job(service):
    over, under = (service.submit(WAITER, JobMaxRunningTimeMinutes=limit) for limit in (60, 120))
    service.wait_status(over, "Running")
    service.wait_status(under, "Running")
    with service.database() as database:
        earlier = "strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-61 minutes')"
        database.execute(f"UPDATE jobs SET job = json_set(job, '$.GmtRunningTime', {earlier})")
    service.start()
    job = service.wait_end(over)
    assert (job["Status"], job["ReasonCode"]) == ("Stopped", "JobTimeout")
    assert service.get(under)["Status"] == "Running"


@pytest.mark.root
def test_a_full_disk_is_said_and_loses_no_job(sandbox):
    service = Service(sandbox, state="disk/state", prefix=with_disk(sandbox, "size=8m"))
    id = service.submit(WAITER)
    service.wait_status(id, "Running")
    filler = Path(f"/proc/{service.process.pid}/root{sandbox.path}/disk/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))
    big = {f"V{number}": "x" * 60000 for number in range(15)}
    with pytest.raises(Refusal, match=r"500 InternalError: .* disk is full"):
        service.submit(WAITER, Envs=big)
    filler.unlink()
    sandbox.touch("go")
    assert service.wait_end(id)["Status"] == "Succeeded"
    assert service.call("ListJobs")["TotalCount"] == 1


def test_a_stop_outranks_a_failure_that_meets_it(service):
    id = service.submit("until [ -e go ]; do sleep 0.05; done; exit 3")
    service.wait_status(id, "Running")
    # As if it had died between recording a StopJob and signalling.
    with service.database() as database:
        database.execute("UPDATE jobs SET job = json_set(job, '$.Status', 'Stopping')")
    service.sandbox.touch("go")
    wait_for(lambda: status_on_disk(service, id) == "Failed", "the failure")
    service.start()
    assert service.wait_end(id)["Status"] == "Stopped"


def test_a_job_whose_directory_is_removed_keeps_its_room_until_it_is_stopped(sandbox):
    service = Service(sandbox, "--capacity gpu=1")
    first = service.submit(WAITER, [spec(GPU="1")])
    wait_for(service.starts, "the job")
    service.wait_status(first, "Running")
    service.run_dir(first).rename(sandbox.path / "removed")
    second = service.submit("true", [spec(GPU="1")])
    assert service.wait_end(service.submit())["Status"] == "Succeeded"
    assert [service.get(id)["Status"] for id in (first, second)] == ["Running", "Queuing"]
    service.call("StopJob", first)
    assert [service.wait_end(id)["Status"] for id in (first, second)] == ["Stopped", "Succeeded"]
