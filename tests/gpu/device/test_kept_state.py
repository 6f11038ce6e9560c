"""Snapshots from a device, through pinned slots and a side stream."""

import re

import harness

TRAIN = """
    import aimaster
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 4096), torch.nn.BatchNorm1d(4096), torch.nn.Dropout(),
        torch.nn.Linear(4096, 4096),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for i, _ in aimaster.keep(model=model, optimizer=optimizer).batches(range(40)):
        optimizer.zero_grad()
        model(batch + torch.randn_like(batch)).square().mean().backward()
        optimizer.step()
        if i == 10 * (ATTEMPT + 1) and os.environ.get("AIMASTER_STATE"):
            os.kill(os.getpid(), signal.SIGKILL)
    print("weights", [tensor.double().sum().item() for tensor in model.state_dict().values()])
"""


def test_a_killed_job_ends_with_the_same_weights(sandbox, script):
    variables = {"PYTHONPATH": harness.BUILD_DIR / "python", "AIMASTER_STATE_OVERHEAD": "1"}
    plain = sandbox.run("", script(TRAIN), variables, run_dir="plain")
    assert plain.wait() == 0
    job = sandbox.run("--keep-state", script(TRAIN), variables)
    assert (job.wait(), len(job.incidents)) == (0, 3)
    assert re.findall("weights .*", job.stdout) == re.findall("weights .*", plain.stdout) != []
    assert job.report["resumed"]["from"] == "kept_state"
    assert job.report["repeated_steps"] <= 2 * 3
