"""A Lightning script with no checkpoint and no code to resume.

    aimaster run -n 2 --keep-state -- python lightning_ddp.py

It shuffles, drops out and adds noise, and still ends with the same weights, bit for bit, however
often its ranks are killed.
"""

import hashlib
import os
import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FEATURES = 16


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(FEATURES, 64), nn.Dropout(0.1), nn.Linear(64, 1))

    def on_train_start(self) -> None:
        print(f"pid {os.getpid()} starts at step {self.global_step}", flush=True)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        time.sleep(0.05)  # stands in for the time that a real model takes
        features, targets = batch
        loss = nn.functional.mse_loss(self.net(features + torch.randn_like(features) / 10), targets)
        if self.global_step % 25 == 24:
            self.print(f"step {self.global_step + 1} loss {loss.item():.6f}", flush=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


def main() -> None:
    lightning.seed_everything(0, verbose=False)
    features = torch.randn(800, FEATURES)
    data = TensorDataset(features, features.sum(dim=1, keepdim=True))
    model = Regression()
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, barebones=True
    )
    trainer.fit(model, DataLoader(data, batch_size=8, shuffle=True))
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    model.print(f"final weights {hashlib.sha256(weights.tobytes()).hexdigest()}", flush=True)


if __name__ == "__main__":
    main()
