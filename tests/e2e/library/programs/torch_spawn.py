"""Two ranks from torch.multiprocessing, known only by their arguments. The second raises."""

import os

import torch.distributed as dist
import torch.multiprocessing


def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", None, 2, rank)
    dist.barrier()
    if rank == 1:
        raise KeyError("label")


torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
