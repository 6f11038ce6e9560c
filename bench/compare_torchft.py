"""Starts torchft's lighthouse and two replicas, each under a forking torchrun of its own.

usage: compare_torchft.py SCRIPT ARGUMENT...
"""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

ADDRESS = "127.0.0.1:29510"  # bench/run has a network of its own


def launch() -> None:
    lighthouse = [Path(sys.executable).with_name("torchft_lighthouse"), "--bind", ADDRESS]
    options = ["--min_replicas=2", "--join_timeout_ms=10", "--quorum_tick_ms=10"]
    subprocess.Popen([*map(str, lighthouse), *options, "--heartbeat_timeout_ms=200"])
    variables = {**os.environ, "TORCHFT_LIGHTHOUSE": f"http://{ADDRESS}"}
    line = [sys.executable, *sys.argv]
    replicas = [subprocess.Popen(line, env={**variables, "REPLICA": str(i)}) for i in range(2)]
    sys.exit(replicas[0].wait())


def be_replica() -> None:
    """Its forked workers inherit these imports."""
    socket.gethostname = lambda: "localhost"
    import torch._dynamo  # noqa: F401
    import torchft  # type: ignore[import-not-found]  # noqa: F401

    sys.argv[1:1] = ["--standalone", "--local-addr=127.0.0.1", "--max-restarts=1000"]
    sys.argv[1:1] = ["--monitor-interval=0.01", "--start-method=fork", "--run-path"]
    runpy.run_module("torch.distributed.run", run_name="__main__")


if __name__ == "__main__":
    (be_replica if "REPLICA" in os.environ else launch)()
