"""Writes down what a build does, so that `diff -r` can show that a refactoring changes nothing.

usage: python3 tests/simulation/record_behaviour.py BUILD_DIRECTORY OUTPUT_DIRECTORY

It records the simulation's trace for each seed, and the report, events and metrics of a few real
jobs. In those, what differs from run to run (times, pids, ports, paths) is replaced.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

SEEDS = 1000

# The other ranks outlive the fault, so that the events have one possible order.
FIRST_TRY = '[ "$AIMASTER_ATTEMPT" = 0 ] || exec sleep 0.5; sleep 0.5;'
RETRY = "--enable-job-restart --fault-tolerant-policy=OnFailure"
JOBS = {
    "success": ("-n 2", "sleep 0.5"),
    "crash": (f"-n 2 {RETRY}", f'{FIRST_TRY} [ "$RANK" = 1 ] && kill -9 $$; exec sleep 60'),
    "fatal": ("--enable-job-restart", "sleep 0.5; echo 'NameError: no x' >&2; exit 3"),
    "async": (
        f"--job-execution-mode=Async {RETRY}",
        f"{FIRST_TRY} exit 7",
    ),
    "hang": (
        "--enable-job-restart --enable-job-hang-detection --job-hang-interval=2",
        f"{FIRST_TRY} exec sleep 60",
    ),
}

VARYING = [
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
    (r'("(?:pid|goodput|\w+_ms)": ?)[\d.]+', r"\1N"),
    (r"(?<=pid )\d+|[\d.]+(?= s\b)", "N"),
    (r"(?m)^(\w*(?:seconds|bytes|goodput)\w*(?<!_count)(?:\{.*\})?) \S+$", r"\1 N"),
]


def record_job(build, flags, script):
    with tempfile.TemporaryDirectory() as directory:
        command = [build / "bin/aimaster", "run", "--run-dir=run", "--http=127.0.0.1:0"]
        command += [*shlex.split(flags), "--", "sh", "-c", script]
        subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True)
        run = Path(directory) / "run"
        text = json.dumps(json.loads((run / "report.json").read_text()), indent=1) + "\n"
        text += (run / "events.jsonl").read_text() + (run / "metrics.prom").read_text()
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text)
    return text.replace(directory, "DIRECTORY")


def main(build, output):
    output.mkdir(parents=True, exist_ok=True)
    for seed in range(1, SEEDS + 1):
        with (output / f"seed-{seed}").open("w") as trace:
            subprocess.run([build / "tests/bin/simulate", "-m", str(seed)], stdout=trace)
    for name, (flags, script) in JOBS.items():
        (output / f"job-{name}").write_text(record_job(build, flags, script))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
