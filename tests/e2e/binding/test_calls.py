"""The package `aimaster`, in real jobs and with none."""

import re
import shutil

import pytest

from e2e.binding.scripts import PACKAGE, run, script
from e2e.scenario import HANGS
from harness import BUILD_DIR, LIBRARY, SOURCE_DIR, preload, read

EVERY_CALL = """
    aimaster.init()
    aimaster.step(7)
    aimaster.heartbeat()
    aimaster.set_hang_interval(timedelta(hours=1))
    aimaster.set_hang_interval(float("inf"))
    aimaster.set_hang_interval(None)
    aimaster.add_retryable_error("flaky")
    aimaster.report_error("withdrawn by the next step", " Fatal")
    aimaster.report_error(str(ValueError()))

    class Number:
        def __index__(self):
            return 2**40

    @aimaster.section("save", 3600)
    def save():
        aimaster.step(Number())

    for _ in range(20):
        save()
    assert aimaster.message("naïve\\0 \\udcff") is True
    assert aimaster.message("") is False
    assert aimaster.should_stop() is False
    aimaster.shutdown()
    aimaster.step(1)
"""


def test_every_call_in_a_job(sandbox):
    job = run(sandbox, "", EVERY_CALL)
    assert (job.wait(), job.log()) == (0, "")
    assert job.ranks("step") == {0: 2**40}
    assert [entry["text"] for entry in job.report["messages"]] == ["naïve\\x00 \\udcff"]


def test_with_no_coordinator_it_does_nothing(sandbox):
    code = EVERY_CALL + "    assert 'memfd' not in open('/proc/self/maps').read()"
    process = sandbox.spawn(script(sandbox, code), PACKAGE)
    assert (process.wait(), process.stdout, process.stderr) == (0, "", "")
    assert sandbox.processes() == []


def test_each_function_of_the_c_api_has_its_counterpart(sandbox):
    header = read(SOURCE_DIR / "libaimaster/include/aimaster.h")
    names = set(re.findall(r"^AIMASTER_API .*?aimaster_(\w+)\(", header, re.MULTILINE))
    code = "print(aimaster.__version__, *aimaster.__all__)"
    process = sandbox.spawn(script(sandbox, code), PACKAGE)
    assert process.wait() == 0
    version, *functions = process.stdout.split()
    wrapped = {"section_begin", "section_end", *(name for name in names if "state_" in name)}
    assert set(functions) == names - {"version"} - wrapped | {"section", "keep", "Run"}
    assert sandbox.aimaster("--version").stdout.split() == ["aimaster", version]


def test_bad_arguments_raise_also_with_no_coordinator(sandbox):
    cases = {
        "step(-1)": "ValueError: a step must be 0 or more, not -1",
        "step('3')": "TypeError",
        "step(2**64)": "OverflowError",
        "section('', 1).__enter__()": "ValueError: a section's name must have 1 to 47 bytes",
        "section('é' * 24, 1).__enter__()": "ValueError: a section's name",
        "section('save', 0).__enter__()": "ValueError: a time must be above 0 seconds",
        "set_hang_interval(float('nan'))": "ValueError: a time must be above 0 seconds",
        "set_hang_interval(timedelta(-1))": "ValueError: a time must be above 0 seconds",
        "report_error('x', 'again')": "ValueError: the verdict must be one of",
        "add_retryable_error('')": "ValueError: a keyword must have 1 to 127 bytes",
        "message(3)": "TypeError: expected a str, not int",
        "init('no port')": "ValueError: expected HOST:PORT",
        "init(rank=2, world_size=2)": "ValueError: expected HOST:PORT, and a rank",
        "init(rank=2**32)": "ValueError: expected HOST:PORT, and a rank",
    }
    code = f"""
        for call in {list(cases)}:
            try:
                print(eval("aimaster." + call))
            except Exception as error:
                print(type(error).__name__ + ":", error)
    """
    process = sandbox.spawn(script(sandbox, code), PACKAGE)
    assert process.wait() == 0
    for line, expected in zip(process.stdout.splitlines(), cases.values(), strict=True):
        assert line.startswith(expected)


def test_a_full_table_warns_and_training_goes_on(sandbox):
    code = """
        import contextlib
        with contextlib.ExitStack() as stack:
            for _ in range(17):
                stack.enter_context(aimaster.section("nested", 3600))
        for number in range(33):
            aimaster.add_retryable_error(f"error {number}")
    """
    job = run(sandbox, "", code)
    assert job.wait() == 0
    assert re.findall("RuntimeWarning: (.*)", job.log()) == [
        "aimaster: the section 'nested' is ignored: 16 are open",
        "aimaster: the keyword 'error 32' is ignored: 32 are set",
    ]


def test_a_section_allows_silence_until_an_exception_leaves_it(sandbox):
    code = """
        try:
            with aimaster.section("save", timedelta(hours=1)):
                aimaster.step(1)
                time.sleep(2)
                aimaster.step(2)
                raise OSError
        except OSError:
            time.sleep(3600)
    """
    job = run(sandbox, HANGS, code)
    assert job.wait() == 124
    assert job.ranks("step") == {0: 2}
    assert "section" not in job.incidents[0]["summary"]


@pytest.mark.parametrize(
    "wait",
    [
        "with aimaster.section('save', 0.5): time.sleep(3600)",
        "aimaster.set_hang_interval(0.5); time.sleep(3600)",
    ],
    ids=["section", "hang interval"],
)
def test_times_are_in_seconds(sandbox, wait):
    code = f"aimaster.step(1)\n{wait}"
    job = run(sandbox, "--enable-job-hang-detection --job-hang-interval=1h", code)
    assert job.wait() == 124
    # A loaded machine notices late, and never early.
    assert float(re.search(r"no progress for (\S+) s", job.incidents[0]["summary"])[1]) >= 0.5


def test_verdicts_and_keywords_outrank_the_diagnosis(sandbox):
    code = """
        if ATTEMPT == 0:
            aimaster.add_retryable_error("flaky_mount")
            import flaky_mount
        try:
            import another
        except ImportError as error:
            aimaster.report_error(*((error, "retry") if ATTEMPT == 1 else ("bad loss", "fatal")))
        sys.exit(3)
    """
    job = run(sandbox, "--enable-job-restart", code)
    assert job.wait() == 3
    assert job.actions() == ["restart_job", "restart_job", "fail_job"]
    assert "No module named 'another'" in job.incidents[1]["summary"]
    assert "bad loss" in job.incidents[2]["summary"]


def test_should_stop_gives_time_to_save(sandbox):
    code = """
        while not aimaster.should_stop():
            aimaster.step(1)
            time.sleep(0.02)
        print("saved")
    """
    job = run(sandbox, "--grace-period=1h", code)
    job.wait_steps(ranks=1)
    assert job.control("stop").status == 0
    assert job.log() == "saved\n"


def test_it_shares_the_page_of_another_copy_that_is_preloaded(sandbox):
    (sandbox.path / "other/lib").mkdir(parents=True)
    (sandbox.path / "other/bin").symlink_to(BUILD_DIR / "bin")
    copy = shutil.copy(LIBRARY, sandbox.path / "other/lib/renamed.so")
    code = """
        import ctypes
        ctypes.CDLL(None).aimaster_step(ctypes.c_uint64(1))
        aimaster.step(2)
        print(open("/proc/self/maps").read())
    """
    job = sandbox.coordinator()
    env = {**PACKAGE, **preload(job.address), "LD_PRELOAD": copy}
    rank = sandbox.spawn(script(sandbox, code), env)
    assert (rank.wait(), job.wait()) == (0, 0)
    assert job.ranks("step") == {0: 2}
    assert rank.stdout.count("memfd:aimaster") == 1
    assert "libaimaster.so" not in rank.stdout


def test_a_package_without_its_library_says_so_and_loads_no_other(sandbox):
    (sandbox.path / "lib").symlink_to(BUILD_DIR / "lib")
    target = sandbox.path / "a/b/target"
    ignore = shutil.ignore_patterns("lib")
    shutil.copytree(BUILD_DIR / "python", target, ignore=ignore)
    process = sandbox.spawn(script(sandbox, ""), {"PYTHONPATH": target})
    assert process.wait() == 1
    assert f"ImportError: {target}/aimaster was installed without lib/" in process.stderr


def test_it_needs_no_preload(sandbox):
    job = sandbox.coordinator()
    code = f"aimaster.init({job.address!r}, rank=0, world_size=1); aimaster.step(5)"
    rank = sandbox.spawn(script(sandbox, code), PACKAGE)
    assert (rank.wait(), job.wait()) == (0, 0)
    assert job.ranks("step") == {0: 5}


def test_importing_makes_no_rank_and_the_fast_calls_can_be_pickled(sandbox):
    code = """
        import pickle
        for function in aimaster.step, aimaster.heartbeat, aimaster.should_stop:
            assert pickle.loads(pickle.dumps(function)) is function
    """
    job = run(sandbox, "", code)
    assert job.wait() == 0
    assert job.ranks("step") == {}


def test_keep_only_iterates_outside_a_job_and_refuses_what_it_could_not_restore(sandbox):
    code = """
        import random
        keep = aimaster.keep(counts={"step": 0}, rngs=[random.Random()], nothing=None)
        assert [(e, *b) for e in keep.epochs(3, 2) for b in keep.batches("ab")] == [
            (2, 0, "a"), (2, 1, "b")
        ]
        for bad, kind in (
            (lambda: keep.batches("ab"), RuntimeError),
            (lambda: aimaster.keep(step=3), TypeError),
            (lambda: aimaster.keep(mixed={"step": 3, "rng": random.Random()}), TypeError),
        ):
            try:
                bad()
            except kind:
                print("refused")
    """
    process = sandbox.spawn(script(sandbox, code), PACKAGE)
    assert (process.wait(), process.stdout) == (0, "refused\n" * 3)
