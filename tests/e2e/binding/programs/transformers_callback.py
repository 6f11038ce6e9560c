"""Four steps of two batches each. It crashes once, after the checkpoint at step 2."""

from pathlib import Path

import torch
import transformers
from aimaster.transformers import AimasterCallback
from notes import TIMEOUTS, crash_once, note


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, features, labels):
        return {"loss": (self.layer(features) - labels).square().mean()}


class Trainer(transformers.Trainer):
    def training_step(self, *args, **kwargs):
        if self.state.global_step == 2:
            crash_once()
        return super().training_step(*args, **kwargs)

    def prediction_step(self, *args, **kwargs):
        note("evaluate")
        return super().prediction_step(*args, **kwargs)

    def save_model(self, *args, **kwargs):
        note("save")
        super().save_model(*args, **kwargs)


class Notes(transformers.TrainerCallback):
    def on_substep_end(self, *args, **kwargs):
        note("substep")


def samples(count):
    return [{"features": torch.ones(4), "labels": torch.ones(1)}] * count


def make_trainer(directory, **arguments):
    common = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "use_cpu": True}
    return Trainer(
        Regression(),
        transformers.TrainingArguments(directory, report_to="none", **common, **arguments),
        train_dataset=samples(8),
        eval_dataset=samples(1),
        callbacks=[AimasterCallback(**TIMEOUTS), Notes()],
    )


trainer = make_trainer(
    "checkpoints",
    max_steps=4,
    gradient_accumulation_steps=2,
    save_steps=2,
    eval_strategy="steps",
    eval_steps=3,
)
trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
note("trained")
trainer.predict(samples(2))
note("predicted")

best = {"eval_strategy": "epoch", "save_strategy": "best", "metric_for_best_model": "loss"}
make_trainer("best", num_train_epochs=1, **best).train()
note("end")
