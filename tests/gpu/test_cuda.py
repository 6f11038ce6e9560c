"""The CUDA probe, between a caller and a double of the runtime."""

import pytest

import harness
from e2e.scenario import HANGS, RETRY
from gpu.rig import needs_probes, program

pytestmark = needs_probes

STREAM_SYNC = 4


def test_calls_are_counted_and_pass_unchanged(sandbox, agent):
    code = """
        if "LD_PRELOAD" in os.environ:
            process.aimaster_heartbeat()
        cuda, text = runtime(), ctypes.create_string_buffer(128)
        print(cuda.launch(text), cuda.launch(None), text.value)
        print(cuda.copy(text, b"abc", 4), text.value)
        for error in 600, 1, 700, 5000, 2, 4:
            ctypes.set_errno(0)
            print(cuda.query(error), ctypes.get_errno())
    """
    command = program(sandbox, code, bare=True)
    assert "0 0 b'13 0xa 1,2,3 4,5,6 7 0xb'" in agent.run_unchanged(command).stdout
    # "Not ready" and "unloading" are no errors.
    assert agent.page().cuda == {"launches": 2, "last_error": 2, "errors": [1, 2, 700], "waits": []}


def test_using_cuda_makes_no_rank(sandbox, agent):
    agent.run(program(sandbox, "assert runtime().launch(None) == 0"))
    assert agent.pages() == []


def test_a_search_for_cuda_does_not_find_the_hooks(sandbox, agent):
    agent.run(program(sandbox, 'assert not hasattr(process, "cudaLaunchKernel")'))


@pytest.mark.parametrize(
    ("loads", "reached"),
    [
        ("12:local 13:local 13a:local", "12 13 13a"),
        ("13:global 12:local", "13 12"),
        ("12:global 13:global", "12 13"),
        ("13:global 13a:local", "13 13"),
        ("13a:local 13:global", "13a 13"),
    ],
)
def test_each_caller_reaches_the_runtime_that_it_was_bound_to(sandbox, agent, loads, reached):
    code = f"""
        modes = {{"local": os.RTLD_LOCAL, "global": os.RTLD_GLOBAL}}
        loads = [load.split(":") for load in "{loads}".split()]
        callers = [runtime(copy, modes[mode] | os.RTLD_NOW) for copy, mode in loads]
        text = ctypes.create_string_buffer(128)
        for cuda in 2 * callers:
            cuda.launch(text)
            print(text.value.split()[0].decode())
    """
    command = program(sandbox, code, bare=True)
    assert agent.run_unchanged(command).stdout.split() == 2 * reached.split()


def test_more_callers_than_are_remembered_still_reach_it(sandbox, agent):
    code = """
        import shutil
        train()
        runtime(mode=os.RTLD_GLOBAL)
        for number in range(60):
            copy = shutil.copy(DOUBLES / "runtime/libcaller13.so", f"./caller{number}.so")
            assert ctypes.CDLL(copy).launch(None) == 0
    """
    agent.run(program(sandbox, code))
    assert agent.page().cuda["launches"] == 60


def test_each_blocked_thread_shows_until_it_returns(sandbox, agent):
    code = """
        import threading
        train()
        cuda = runtime()
        def wait_in_cuda(name):
            block(cuda, lambda: print(name, flush=True) or wait(name))
        for name in "first", "second":
            threading.Thread(target=wait_in_cuda, args=[name]).start()
    """
    process = agent.spawn(program(sandbox, code))
    process.wait_output("first")
    process.wait_output("second")
    assert agent.page().cuda["waits"] == [STREAM_SYNC, STREAM_SYNC]
    sandbox.touch("first")
    harness.wait_for(lambda: len(agent.page().cuda["waits"]) < 2, "a thread to return")
    sandbox.touch("second")
    assert process.wait() == 0
    assert agent.page().cuda["waits"] == []


def test_a_hang_says_where_the_rank_is_blocked(sandbox):
    code = """
        cuda = runtime()
        process.aimaster_init(None)
        for _ in range(3):
            cuda.launch(None)
        block(cuda, lambda: train() or hang())
    """
    job = sandbox.run(HANGS, program(sandbox, code))
    assert job.wait() == 124
    assert "CUDA: 3 launches, the last " in job.stderr
    assert "; blocked in cudaStreamSynchronize for " in job.stderr


@pytest.mark.slow
def test_a_rank_that_spins_in_cuda_is_not_spared_as_one_that_computes(sandbox):
    code = """
        def spin():
            while True:
                pass
        cuda = runtime()
        for _ in ticks(1):
            train()
        block(cuda, spin)
    """
    flags = "--enable-job-hang-detection --job-hang-interval=auto --job-hang-interval-floor=1"
    job = sandbox.run(flags, program(sandbox, code))
    assert job.wait() == 124
    assert "blocked in cudaStreamSynchronize" in job.stderr


@pytest.mark.parametrize(
    ("error", "ending", "category", "verdict", "text"),
    [
        (710, "os._exit(1)", "user_code", "fatal", "device-side assert triggered"),
        (700, "os.abort()", "crash", "unknown", "illegal memory access"),
        (
            719,
            "raise RuntimeError('CUBLAS_STATUS_EXECUTION_FAILED')",
            "gpu_hardware",
            "retry",
            "launch failure",
        ),
        (719, "raise KeyError('label')", "user_code", "fatal", "KeyError"),
        (35, "os._exit(1)", "unknown", "unknown", "status 1"),
    ],
)
def test_a_dead_context_explains_a_death(sandbox, error, ending, category, verdict, text):
    job = sandbox.run("", program(sandbox, f"train(); runtime().query({error}); {ending}"))
    assert job.wait() != 0
    (incident,) = job.incidents
    assert (incident["category"], incident["verdict"]) == (category, verdict)
    assert text in incident["summary"]


@pytest.mark.parametrize("error", [214, 220])
def test_a_hardware_error_is_an_incident_though_the_rank_lives_on(sandbox, error):
    code = f"""
        train()
        if ATTEMPT == 0:
            runtime().query({error} if RANK == 1 else 600)
            hang()
    """
    job = sandbox.run(f"-n 2 {RETRY}", program(sandbox, code))
    assert job.wait() == 0
    (incident,) = job.incidents
    assert (incident["category"], incident["culprit_ranks"]) == ("gpu_hardware", [1])
    assert "CUDA error: uncorrectable" in incident["summary"]
