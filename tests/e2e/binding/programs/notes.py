"""Lets a program say what its agent would read at that moment."""

import ctypes
import os
import signal
from pathlib import Path

TIMEOUTS = {"checkpoint_timeout": 700, "evaluation_timeout": 800}


def note(where):
    """Does nothing before this process has a page."""
    print(flush=True)
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "memfd:aimaster" in line:
            page = ctypes.c_void_p(int(line.split("-")[0], 16))
            ctypes.CDLL(os.environ["PAGE_NOTE"]).page_note(where.encode(), page)


def crash_once():
    if os.environ["AIMASTER_ATTEMPT"] == "0":
        os.kill(os.getpid(), signal.SIGKILL)
