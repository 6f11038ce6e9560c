"""Records what a build stores, as test data: python record.py DIRECTORY.

Run it as root, with the test interpreter, PYTHONPATH=tests and AIMASTER_BUILD_DIR set to that
build. It works in a directory /srv/jobs that only it sees, on a host named node-0.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import harness
from e2e.scenario import RETRY, shell
from e2e.service.dlc import Service, monitored, spec

FAILS = 'echo "ConnectionResetError: lost the data server" >&2; exit 3'
COMMAND = f"""
    echo "attempt $AIMASTER_ATTEMPT"
    if [ $AIMASTER_INSTANCE = worker-1 ] && [ $AIMASTER_ATTEMPT -lt 2 ]; then {FAILS}; fi
    until [ $AIMASTER_ATTEMPT -ge 2 ] && [ -e go ]; do sleep 0.05; done
"""
FLAGS = f"-n 2 {RETRY} --max-num-of-job-restart=3"


def record_runs(sandbox):
    job = sandbox.run(FLAGS, shell(COMMAND), run_dir="unfinished")
    job.wait_for(lambda: job.log("worker-0", 2) and job.log("worker-1", 2), "the third attempt")
    job.wait_for(lambda: job.report["status"] == "Running", "the report")
    sandbox.signal_all(signal.SIGSTOP)
    sandbox.signal_all(signal.SIGKILL)
    sandbox.wait_until_empty()
    sandbox.touch("go")
    assert sandbox.run(FLAGS, shell(COMMAND), run_dir="finished").wait() == 0
    status = sandbox.aimaster("status --run-dir finished").stdout
    (sandbox.path / "finished.txt").write_text(status)


def replies_of(service, id):
    pod = f"{id}-worker-0"
    replies = {
        "GetJob": service.get(id),
        "GetJobEvents": service.call("GetJobEvents", id),
        "GetPodLogs": service.call("GetPodLogs", id, pod),
    }
    for reply in replies.values():
        del reply["RequestId"]
    # These are the logs' times of birth, which a copy does not keep.
    for latest in replies["GetJob"]["Pods"]:
        for attempt in [latest, *latest["HistoryPods"]]:
            attempt.pop("GmtCreateTime", None)
            attempt.pop("GmtStartTime", None)
    return replies


def record_service(sandbox):
    service = Service(sandbox, "--capacity cpu=2")
    restarts = monitored(f"{RETRY} --max-num-of-job-restart=1")
    ended = [
        service.submit("echo trained", name="succeeded", Description="a job that ended well"),
        service.submit(FAILS, name="failed", Settings=restarts),
    ]
    for id in ended:
        service.wait_end(id)
    running = service.submit("echo started; sleep 1000", name="running")
    service.wait_logs(running)
    service.wait_status(running, "Running")
    queued = service.submit("echo $NAME at last", [spec()], name="queued", Priority=5)
    service.wait_status(queued, "Queuing")
    replies = {id: replies_of(service, id) for id in ended}
    (sandbox.path / "service.json").write_text(json.dumps(replies, indent=1) + "\n")
    service.process.signal(signal.SIGTERM)
    service.process.wait()


def main(target):
    socket.sethostname("node-0")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/srv"], check=True)
    sandbox = harness.Sandbox(Path("/srv/jobs"))
    sandbox.path.mkdir()
    record_runs(sandbox)
    record_service(sandbox)
    sandbox.close()
    # Nothing reads these back, and they are large or name the build's directory.
    unread = (".*", "go", "status.html", "job.lock", "*.sh", "console.log")
    shutil.copytree(sandbox.path, target, ignore=shutil.ignore_patterns(*unread))


if __name__ == "__main__":
    if sys.argv[1] != "--unshared":
        line = ["unshare", "--mount", "--uts", sys.executable, __file__, "--unshared", sys.argv[1]]
        os.execvp(line[0], line)
    main(sys.argv[2])
