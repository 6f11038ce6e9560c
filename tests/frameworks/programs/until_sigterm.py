"""Trains with Lightning or Hugging Face's Trainer until SIGTERM, after which both exit 0."""

import sys

import torch

STEPS = 10**9

if sys.argv[1] == "lightning":
    import lightning
    from lightning_model import Regression

    trainer = lightning.Trainer(accelerator="cpu", max_steps=STEPS, barebones=True)
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.ones(16, 4)))
else:
    import transformers

    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(
        "checkpoints", use_cpu=True, max_steps=STEPS, save_strategy="no", enable_jit_checkpoint=True
    )
    samples = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=samples).train()
