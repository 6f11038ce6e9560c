"""Prints whether the rank counts as finished after each way of leaving a group."""

import own_page
import torch.distributed as dist


def join():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def show(case):
    print(case, own_page.read()["finished"])


join()
dist.destroy_process_group(dist.new_group([0]))
show("subgroup")
dist.destroy_process_group()
show("all")
join()
show("joined again")
try:
    raise KeyError
except KeyError:
    dist.destroy_process_group()
show("error")
