"""A plain Hugging Face Trainer script, with a tiny GPT-2. Rank 1 hangs once, at step 6."""

import time
from pathlib import Path

import torch
import transformers


class Progress(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print(f"starts at step {state.global_step}")

    def on_step_begin(self, args, state, control, **_):
        if (args.process_index, state.global_step) == (1, 6) and not Path("hung").exists():
            Path("hung").touch()
            time.sleep(3600)  # hangs


config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
arguments = transformers.TrainingArguments(
    "checkpoints",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=12,
    save_steps=4,
    per_device_train_batch_size=2,
    report_to="none",
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=[{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64,
    callbacks=[Progress()],
)
trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
print(f"ends at step {trainer.state.global_step}")
torch.distributed.destroy_process_group()
