"""The secrets in URLs reach nothing that is made to be passed on."""

import pytest

from e2e.scenario import HANGS, trainer
from harness import read

SECRET = "Zq7x" * 5


def assert_masked(job, *others):
    """No file but the logs has even four bytes of the secret."""
    files = [
        path for path in job.run_dir.rglob("*") if path.is_file() and path.parent.name != "logs"
    ]
    texts = {path.name: read(path) for path in [*files, *others]}
    assert {"report.json", "status.html", "events.jsonl", "metrics.prom"} <= texts.keys()
    assert [name for name, text in texts.items() if "Zq7x" in text] == []


def run(sandbox, flags, code):
    flags += " --http 127.0.0.1:0 --on-event 'cat >> heard'"
    return sandbox.run(flags, trainer(sandbox, f"SECRET = {SECRET!r}\n{code}"))


def test_an_error_a_message_and_a_section(sandbox):
    code = """
aim.aimaster_message(f"saved to https://s3.invalid/ckpt?X-Amz-Signature={SECRET}".encode())
aim.aimaster_message(("." * 485 + f" https://bob:{SECRET}@cut.invalid").encode())
aim.aimaster_section_begin(f"reading from the table at mysql://bob:{SECRET}@db".encode(), 3600_000)
train()
wait("go")
raise ConnectionError(f"postgresql://bob:{SECRET}@db.invalid/runs")
"""
    job = run(sandbox, "", code)
    job.wait_steps(ranks=1)
    sandbox.touch("go")
    assert job.wait() == 1
    assert_masked(job, sandbox.path / "heard")
    assert f"postgresql://bob:{'*' * 20}@db.invalid/runs" in job.incidents[0]["summary"]
    assert SECRET in job.log()


@pytest.mark.parametrize("ending", ["sys.exit(1)", "hang()"])
def test_a_last_line_that_is_cut_after_the_name_of_the_secret(sandbox, ending):
    code = f'print("GET /ckpt?sig=" + SECRET * 20, flush=True)\ntrain()\n{ending}'
    job = run(sandbox, HANGS if "hang" in ending else "", code)
    assert job.wait() != 0
    assert "*" * 100 in read(job.run_dir / "status.html")
    assert_masked(job, sandbox.path / "heard")


def test_a_run_directory_that_looks_like_a_query_keeps_its_name(sandbox):
    job = sandbox.run("", "echo hello", run_dir="lr=3;pad_token=0")
    assert job.wait() == 0
    assert job.report["run_dir"] == str(job.run_dir)
    assert job.control("logs", "worker-0").stdout == "hello\n"


def test_files_that_were_written_unmasked_are_masked_when_they_are_read(sandbox):
    job = sandbox.run("", ["sh", "-c", "echo 'OSError: cannot reach PLACE' >&2; exit 1"])
    assert job.wait() == 1
    (job.run_dir / "journal.db").unlink()
    for name in ("report.json", "events.jsonl"):
        path = job.run_dir / name
        path.write_text(read(path).replace("PLACE", f"https://bob:{SECRET}@store.invalid"))
    for flags in ([], ["--json"], ["--watch"]):
        shown = job.control("status", *flags).stdout
        assert "https://bob:*" in shown
        assert SECRET not in shown

    path = job.run_dir / "report.json"
    path.write_text(read(path).replace('"status": "Failed"', '"status": "Running"'))
    assert sandbox.run("", "true").wait() == 0
    for name in ("report.json", "status.html"):
        assert "https://bob:*" in read(job.run_dir / name)
        assert SECRET not in read(job.run_dir / name)
