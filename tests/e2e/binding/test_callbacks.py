"""Each callback in its real framework, in a job that accumulates gradients, crashes and resumes.

A note is a place in the program, the step in the rank's page there, and its open sections.
"""

import re
from pathlib import Path

import pytest

from e2e.binding.scripts import PACKAGE
from harness import BUILD_DIR

PROGRAMS = Path(__file__).with_name("programs")
ENV = {
    **PACKAGE,
    "PAGE_NOTE": BUILD_DIR / "tests/lib/libbinding_page_note.so",
    "HF_HUB_OFFLINE": 1,
}
SAVING = "checkpoint=700"
EVALUATING = "evaluation=800"


def notes(sandbox, python, program, *arguments):
    """The notes of each attempt, and the step that the report ends with."""
    command = [python, PROGRAMS / program, *arguments]
    job = sandbox.run("--framework none --enable-job-restart", command, ENV)
    assert job.wait() == 0
    logs = [job.log(attempt=attempt) for attempt in range(job.report["job_restarts"] + 1)]
    return [re.findall(r"note (.*)", log) for log in logs], job.ranks("step")[0]


def lightning_epoch(first):
    return [
        *(f"batch: {first + done}" for done in (0, 1, 1, 2)),
        f"validate: {first + 2} {EVALUATING}",
        f"save: {first + 2} {SAVING}",
    ]


@pytest.mark.pytorch
def test_lightning(sandbox, pytorch):
    resumed = [*lightning_epoch(2), f"test: 4 {EVALUATING}", "end: 4"]
    assert notes(sandbox, pytorch, "lightning_callback.py") == ([lightning_epoch(0), resumed], 4)


@pytest.mark.pytorch
def test_pytorch_lightning_in_a_spawned_rank(sandbox, pytorch):
    assert notes(sandbox, pytorch, "lightning_callback.py", "spawn") == ([lightning_epoch(0)], 2)


@pytest.mark.pytorch
def test_the_hugging_face_trainer(sandbox, pytorch):
    (first, resumed), step = notes(sandbox, pytorch, "transformers_callback.py")
    assert first == ["substep: 0", "substep: 1", f"save: 2 {SAVING}"]
    assert resumed == [
        *("substep: 2", f"evaluate: 3 {EVALUATING}"),
        *("substep: 3", f"evaluate: 4 {EVALUATING}", f"save: 4 {SAVING}", "trained: 4"),
        # Outside training, the first event comes after the first batch.
        *("evaluate: 4", f"evaluate: 4 {EVALUATING}", "predicted: 4"),
        *(f"evaluate: 8 {EVALUATING}", f"save: 8 {SAVING}", "end: 8"),
    ]
    assert step == 8


@pytest.mark.tensorflow
def test_keras(sandbox, tensorflow):
    (first, resumed), step = notes(sandbox, tensorflow, "keras_callback.py")
    assert first == [
        *("batch: 0", "batch: 1", "batch: 1", f"validate: 1 {EVALUATING}", f"save: 1 {SAVING}")
    ]
    assert resumed == [
        # The checkpoint holds half a step, so the first batch finishes one.
        *("batch: 2", "batch: 2", "batch: 3", f"validate: 3 {EVALUATING}", f"save: 3 {SAVING}"),
        "trained: 3",
        *("batch: 3", "batch: 5", "batch: 8", "batch: 10", "several to a call: 10"),
        *("batch: 1", "batch: 2", "batch: 3", "batch: 4", "own optimizer: 4"),
        "saved at 40: 40",
    ]
    assert step == 40
