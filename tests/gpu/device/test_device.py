"""The node check, the watcher, the probes and warm restart, on a real GPU."""

import json
import os

import pytest

import harness
from e2e.scenario import RETRY
from e2e.warm.rig import WARM, kill_attempt, starts, wait_standby

HANGS = "--enable-job-hang-detection --job-hang-interval=10 --job-startup-timeout=1h"
COMPLETIONS = {"AIMASTER_NCCL_COMPLETIONS": "1"}


def test_the_node_check(sandbox):
    process = sandbox.aimaster("check --json --gpus 1")
    report = json.loads(process.stdout)
    assert (process.status, report["failures"]) == (0, [])
    assert all(gpu["kernel_verified"] for gpu in report["gpus"])
    assert all(gpu["memory_tested_bytes"] for gpu in report["gpus"])


def test_the_check_sees_memory_that_is_held(sandbox, script):
    code = """
        size = int(0.6 * torch.cuda.mem_get_info()[1])
        held = torch.empty(size, dtype=torch.uint8, device="cuda")
        print("holding", flush=True)
        signal.pause()
    """
    sandbox.spawn(script(code)).wait_output("holding")
    report = json.loads(sandbox.aimaster("check --json").stdout)
    assert (report["passed"], report["gpus"][0]["status"]) == (True, "busy")


def test_a_kernel_that_never_ends(sandbox, script):
    code = """
        train()
        if ATTEMPT == 0:
            spin_for_ever()
            torch.cuda.synchronize()
    """
    job = sandbox.run(f"{HANGS} {RETRY} --enable-sanity-check --http 127.0.0.1:0", script(code))
    assert (job.wait(), job.actions()) == (0, ["restart_job"])
    assert "blocked in cudaDeviceSynchronize" in job.stderr
    assert "CUDA: 0 launches" not in job.stderr
    assert "gpu_memory_capacity_bytes" in harness.read(job.run_dir / "metrics.prom")


@pytest.mark.parametrize("ending", ["raise", "os._exit(1)"])
def test_a_device_assert_is_the_programs_fault(sandbox, script, ending):
    """Its Xid must make no incident. With no output at all, the probe's record decides."""
    code = f"""
        train()
        if {ending != "raise"}:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            batch[torch.tensor([99], device="cuda")].sum().item()
        except RuntimeError:
            time.sleep(3)
            {ending}
    """
    job = sandbox.run("--enable-job-restart", script(code))
    assert job.wait() != 0
    (incident,) = job.incidents
    assert (incident["category"], incident["action"]) == ("user_code", "fail_job")


@pytest.mark.parametrize(
    ("fault", "variables", "said"),
    [
        ("signal.pause()", {}, "has not entered all_reduce #4"),
        ("signal.pause()", {"NCCL_PROFILER_PLUGIN": "none"}, "has not entered all_reduce #4"),
        ("signal.pause()", COMPLETIONS, "has not entered all_reduce #4"),
        ("spin_for_ever()", COMPLETIONS, "waiting for its own GPU"),
    ],
    ids=["plugin", "hooks", "completions", "a stuck GPU"],
)
def test_an_nccl_hang_names_the_rank(sandbox, script, fault, variables, said):
    code = f"""
        join()
        for number in range(5):
            if number == 3 and RANK == 1:
                {fault}
            torch.distributed.all_reduce(batch.clone())
            train(1)
    """
    job = sandbox.run(f"-n 2 {HANGS}", script(code), {"NCCL_DEBUG": "INFO", **variables})
    assert job.wait() == 124
    assert job.incidents[0]["culprit_ranks"] == [1]
    assert said in job.incidents[0]["summary"]
    assert ("Loaded aimaster" in job.log()) == ("NCCL_PROFILER_PLUGIN" not in variables)


@pytest.mark.parametrize(
    "code",
    [
        """
        with torch.cuda.stream(torch.cuda.Stream()):
            train()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            model(batch).square().mean().backward()
            optimizer.step()
        for _ in range(5):
            graph.replay()
        print(model.weight.sum().item())
        """,
        "print(train(5, torch.compile(model)))",
    ],
    ids=["graph capture", "torch.compile"],
)
def test_the_preload_changes_no_result(sandbox, script, code):
    bare = sandbox.spawn(script(code))
    assert bare.wait() == 0
    job = sandbox.run("", script(code))
    assert (job.wait(), job.incidents) == (0, [])
    assert job.log().split()[-1] == bare.stdout.split()[-1]
    assert job.ranks("step")[0] >= 3


def test_a_warm_restart(sandbox, script):
    code = """
        print(train())
        Path(f"training.worker-0.{ATTEMPT}").write_text(str(os.getpid()))
        if ATTEMPT == 0:
            signal.pause()
    """
    job = sandbox.run(WARM, script(code))
    standby = wait_standby(job)
    files = [os.readlink(fd) for fd in os.scandir(f"/proc/{standby}/fd")]
    assert not [file for file in files if file.startswith("/dev/nvidia")]
    kill_attempt(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert job.log(attempt=1).split()[-1] == job.log().split()[-1]


def test_the_probes_overhead(sandbox, script):
    """It asserts only that each way gives the right sums. The figures are for docs/gpu.md."""
    code = """
        train()
        collectives = os.environ.get("WORLD_SIZE") == "2"
        if collectives:
            join()
        value = torch.zeros(1, device="cuda")
        call = torch.distributed.all_reduce if collectives else torch.Tensor.neg_
        rounds, calls = [], 200 if collectives else 20000
        for _ in range(7):
            start = time.perf_counter()
            for _ in range(calls):
                call(value)
            assert value.item() == 0
            rounds.append((time.perf_counter() - start) / calls)
        print(f"{min(rounds) * 1e6:.3f}")
    """
    bare = sandbox.spawn(script(code))
    assert bare.wait() == 0
    print(f"launch, with no preload: {bare.stdout.split()[-1]} us")
    ways = {
        "launch": (1, {}),
        "all_reduce, hooks": (2, {"NCCL_PROFILER_PLUGIN": "none"}),
        "all_reduce, plugin": (2, {}),
        "all_reduce, completions": (2, COMPLETIONS),
    }
    for name, (ranks, variables) in ways.items():
        job = sandbox.run(f"-n {ranks}", script(code), variables, run_dir=name)
        assert job.wait() == 0
        figures = [line for line in job.log().splitlines() if line.replace(".", "").isdigit()]
        print(f"{name}: {figures[-1]} us")
