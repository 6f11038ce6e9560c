"""An agent that only receives pages. It renews no lease, so long-lived ranks attach again."""

import contextlib
import ctypes
import json
import mmap
import os
import shutil
import socket
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import harness

PAGE_JSON = harness.BUILD_DIR / "tests/lib/libguest_page_json.so"
PROGRAMS = Path(__file__).parent / "programs"


def parse(memory):
    to_json = ctypes.CDLL(str(PAGE_JSON)).page_json
    to_json.restype = ctypes.c_char_p
    return SimpleNamespace(**json.loads(to_json(ctypes.byref(ctypes.c_char.from_buffer(memory)))))


class MockAgent:
    """`env` preloads a copy of the library that has no real agent beside it."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.library = sandbox.path / "install/lib/libaimaster.so"
        self.library.parent.mkdir(parents=True)
        shutil.copy(harness.LIBRARY, self.library)
        name = f"aimaster-test/{uuid.uuid4()}"
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(f"\0{name}")
        self.listener.listen(256)
        self.listener.setblocking(False)
        self.memory = {}
        self.env = {
            "LD_PRELOAD": self.library,
            "AIMASTER_ADDR": "127.0.0.1:1",
            "AIMASTER_AGENT": name,
            "PAGE_JSON": PAGE_JSON,
        }

    def pages(self):
        """Every rank's page as it is now, in the order of attaching."""
        with contextlib.suppress(BlockingIOError):
            while True:
                with self.listener.accept()[0] as connection:
                    fds = socket.recv_fds(connection, 1, 2)[1]
                if fds:
                    memory = mmap.mmap(fds[0], 0)
                    self.memory[parse(memory).id] = memory
                for fd in fds:
                    os.close(fd)
        return [parse(memory) for memory in self.memory.values()]

    def page(self):
        (page,) = self.pages()
        return page

    def spawn(self, command, env=None, **popen):
        return self.sandbox.spawn(command, {**self.env, **(env or {})}, **popen)

    def run(self, command, env=None, status=0):
        process = self.spawn(command, env)
        assert process.wait() == status, process.stderr
        return process

    def run_unchanged(self, command, status=0):
        """Runs a command without the library and with it. It must print the same."""
        bare = self.sandbox.spawn(command)
        assert bare.wait() == status, bare.stderr
        hosted = self.run(command, status=status)
        assert (hosted.stdout, hosted.stderr) == (bare.stdout, bare.stderr)
        return hosted


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def cases(process):
    """What programs/own_page.py printed: {case: {counter: its growth}}."""
    lines = [line[5:] for line in process.stdout.splitlines() if line.startswith("case ")]
    return dict(json.loads(line) for line in lines)


def counters(collectives):
    """{(group, size, kind, peer): (entered, left)}"""
    return {tuple(slot[:4]): tuple(slot[4:]) for slot in collectives}
