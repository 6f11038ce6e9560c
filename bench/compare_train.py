"""The job that every launcher runs: DDP over gloo, which resumes from its checkpoint.

usage: compare_train.py EVENTS toy|busy|waiting|large [heartbeats]

`busy` and `waiting` train a transformer. The second mostly sleeps, as a host does beside its GPU.
`large` is a transformer with 23 million parameters.

SIGUSR1 makes a rank hang. With `heartbeats`, it uses the client that ft_launcher needs to see that.
"""

import os
import signal
import sys
import time

EVENTS = os.open(sys.argv[1], os.O_WRONLY)


def tell(kind: str, step: int = 0) -> None:
    rank = os.environ.get("REPLICA") or os.environ["RANK"]  # An in-process restart changes it.
    os.write(EVENTS, f"{kind} {rank} {os.getpid()} {step} {time.monotonic()}\n".encode())


tell("start")

import torch  # noqa: E402

CHECKPOINT = "checkpoint.pt"
CHECKPOINT_STEPS = 10
VOCABULARY, LENGTH = 1024, 64
WIDTH, LAYERS = (512, 7) if sys.argv[2] == "large" else (128, 4)
BATCH, PAUSE_S = {"toy": (8, 0.02), "busy": (8, 0), "waiting": (1, 0.04), "large": (2, 0)}[
    sys.argv[2]
]


def make_transformer() -> "torch.nn.Module":
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
    return torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, WIDTH),
        torch.nn.TransformerEncoder(layer, LAYERS),
        torch.nn.Linear(WIDTH, VOCABULARY),
    )


def transformer_loss(model: "torch.nn.Module") -> "torch.Tensor":
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
    return torch.nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens.roll(1, 1))


def toy_loss(model: "torch.nn.Module") -> "torch.Tensor":
    return model(torch.randn(BATCH, 16)).square().mean()


def main(**rendezvous: object) -> None:
    toy = sys.argv[2] == "toy"
    hangs = []
    signal.signal(signal.SIGUSR1, lambda number, _: hangs.append(number))
    torch.distributed.init_process_group("gloo", **rendezvous)
    monitor = None
    if "heartbeats" in sys.argv:
        from nvidia_resiliency_ext import fault_tolerance  # type: ignore[import-not-found]

        monitor = fault_tolerance.RankMonitorClient()
        monitor.init_workload_monitoring()
    module = torch.nn.Linear(16, 1) if toy else make_transformer()
    model = torch.nn.parallel.DistributedDataParallel(module)
    optimizer = torch.optim.AdamW(model.parameters())
    step = 0
    if os.path.exists(CHECKPOINT):
        step, weights, moments = torch.load(CHECKPOINT)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    while not hangs:
        optimizer.zero_grad()
        (toy_loss if toy else transformer_loss)(model).backward()
        optimizer.step()
        step += 1
        if monitor:
            monitor.send_heartbeat()
        tell("step", step)
        time.sleep(PAUSE_S)
        if not toy and torch.distributed.get_rank() == 0 and step % CHECKPOINT_STEPS == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), CHECKPOINT + ".new")
            os.replace(CHECKPOINT + ".new", CHECKPOINT)
    while True:
        tell("hangs")
        time.sleep(0.005)


if __name__ == "__main__":
    main()
