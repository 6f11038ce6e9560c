"""Two epochs of four batches, two to a step. It crashes once, after the first epoch.

With the argument "spawn", it uses the other package's name, and its one rank is a spawned child.
"""

import sys

import torch
from notes import TIMEOUTS, crash_once, note

SPAWN = sys.argv[1:] == ["spawn"]
if SPAWN:
    import pytorch_lightning as lightning
    from aimaster.pytorch_lightning import AimasterCallback
else:
    import lightning.pytorch as lightning
    from aimaster.lightning import AimasterCallback


class Storage(lightning.plugins.TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        if "last" in str(path):
            note("save")
        super().save_checkpoint(checkpoint, path, storage_options)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        if self.current_epoch == 1:
            crash_once()
        return self.layer(batch).square().mean()

    def on_train_batch_end(self, *_):
        note("batch")

    def validation_step(self, batch):
        note("validate")

    def test_step(self, batch):
        note("test")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def batches(count):
    return torch.utils.data.DataLoader(torch.ones(count, 4))


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=1,
        strategy="ddp_spawn" if SPAWN else "auto",
        max_epochs=1 if SPAWN else 2,
        accumulate_grad_batches=2,
        num_sanity_val_steps=0,
        logger=False,
        plugins=[Storage()],
        callbacks=[
            AimasterCallback(**TIMEOUTS),
            lightning.callbacks.ModelCheckpoint("checkpoints", save_last=True),
        ],
    )
    model = Regression()
    trainer.fit(model, batches(4), batches(1), ckpt_path="last")
    if not SPAWN:
        trainer.test(model, batches(1))
        note("end")
    assert "save_checkpoint" not in vars(trainer)
