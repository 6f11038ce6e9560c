"""Reports a training process's progress to its job's coordinator.

The state is process-wide, and every call is safe from any thread. With no coordinator, a call
checks its arguments and does nothing. Only a bad argument raises, so what runs alone also runs
in a job.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import math
import os
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, SupportsIndex

from . import _library
from ._keep import Run, keep
from ._library import library as _c

__all__ = [
    "Run",
    "add_retryable_error",
    "heartbeat",
    "init",
    "keep",
    "message",
    "report_error",
    "section",
    "set_hang_interval",
    "should_stop",
    "shutdown",
    "step",
]

__version__: str = _c.aimaster_version().decode()

# In the order of enum aimaster_verdict.
_VERDICTS = ("unknown", "retry", "fatal")
# Longer than any job, and far from overflowing when a clock is added to it.
_FOREVER_MS = 2**48

if TYPE_CHECKING:

    def step(step: SupportsIndex, /) -> None:
        """Records that a step has finished, and turns automatic counting off."""

    def heartbeat() -> None:
        """Records progress that is not a step."""

    def should_stop() -> bool:
        """Whether this process has been asked to save a checkpoint and exit."""

else:
    step, heartbeat, should_stop = _library.builtins()


def _encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def _milliseconds(time: float | timedelta) -> int:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not seconds > 0:
        raise ValueError(f"a time must be above 0 seconds, not {time}")
    return math.ceil(min(seconds * 1000, _FOREVER_MS))


def _warn(text: str, stacklevel: int) -> None:
    warnings.warn(f"aimaster: {text}", RuntimeWarning, stacklevel=stacklevel + 1)


def init(
    address: str | None = None, *, rank: int | None = None, world_size: int | None = None
) -> None:
    """Attaches this process now. What is left out is read from the environment.

    Needed only to give one of these, or after shutdown(). Warns if no agent can be reached.
    """
    numbers = [-1 if number is None else number for number in (rank, world_size)]
    options = _library.Options(
        ctypes.sizeof(_library.Options), None if address is None else _encode(address), *numbers
    )
    truncated = [options.rank, options.world_size] != numbers
    error = errno.EINVAL if truncated else -_c.aimaster_init(options)
    if error == errno.EINVAL:
        address = os.environ.get("AIMASTER_ADDR") if address is None else address
        raise ValueError(
            "expected HOST:PORT, and a rank from 0 to below the world size, "
            f"not {address=}, {rank=}, {world_size=}"
        )
    if error:
        _warn(f"no agent was reached, and later calls try again: {os.strerror(error)}", 2)


@contextlib.contextmanager
def section(name: str, timeout: float | timedelta) -> Iterator[None]:
    """Allows `timeout` seconds of silence, in place of the hang interval. Also a decorator.

    Sections nest, and the latest one still open counts.
    """
    encoded = _encode(name)
    error = -_c.aimaster_section_begin(encoded, _milliseconds(timeout))
    if error == errno.EINVAL:
        raise ValueError(f"a section's name must have 1 to 47 bytes, not {name!r}")
    if error:
        _warn(f"the section {name!r} is ignored: 16 are open", 3)
    try:
        yield
    finally:
        if not error:
            _c.aimaster_section_end(encoded)


def report_error(
    error: str | BaseException, verdict: Literal["retry", "fatal", "unknown"] = "unknown"
) -> None:
    """Says why this process is about to fail. "retry" and "fatal" outrank the diagnosis.

    The process must still exit. A later step withdraws the report.
    """
    word = str(verdict).strip().lower()
    if word not in _VERDICTS:
        raise ValueError(f"the verdict must be one of {_VERDICTS}, not {verdict!r}")
    if isinstance(error, BaseException):
        import traceback

        error = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    # str(exception) may be empty, and raising here would hide the error being reported.
    _c.aimaster_report_error(_encode(error) or b"(no message)", _VERDICTS.index(word))


def add_retryable_error(keyword: str) -> None:
    """Makes a failure of this process retryable if its error holds `keyword`."""
    error = -_c.aimaster_add_retryable_error(_encode(keyword))
    if error == errno.EINVAL:
        raise ValueError(f"a keyword must have 1 to 127 bytes, not {keyword!r}")
    if error:
        _warn(f"the keyword {keyword!r} is ignored: 32 are set", 2)


def set_hang_interval(interval: float | timedelta | None) -> None:
    """Replaces --job-hang-interval for the rest of this attempt, in seconds. None restores it."""
    _c.aimaster_set_hang_interval(0 if interval is None else _milliseconds(interval))


def message(text: str) -> bool:
    """Shows `text`, cut to 511 bytes, to whoever watches the job.

    False if it was dropped: it is empty, or 32 earlier ones are still unread.
    """
    return not _c.aimaster_message(_encode(text))


def shutdown() -> None:
    """Says that this process has finished training. Later calls do nothing until init()."""
    _c.aimaster_shutdown()
