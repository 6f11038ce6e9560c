"""A plain Lightning script. Rank 1 hangs once, at step 6."""

import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self):
        self.print(f"starts at step {self.global_step}")

    def training_step(self, batch):
        if (self.global_rank, self.global_step) == (1, 6) and not Path("hung").exists():
            Path("hung").touch()
            time.sleep(3600)  # hangs
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=3,
    logger=False,
    callbacks=[ModelCheckpoint("checkpoints", save_last=True)],
)
batches = torch.utils.data.DataLoader(torch.ones(16, 4), batch_size=2)
trainer.fit(Regression(), batches, ckpt_path="last")
trainer.print(f"ends at step {trainer.global_step}")
