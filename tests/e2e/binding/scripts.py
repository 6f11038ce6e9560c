"""Python scripts that use the built package."""

import textwrap

from harness import BUILD_DIR

PACKAGE = {"PYTHONPATH": BUILD_DIR / "python"}

PRELUDE = """\
import os, sys, time, warnings
from datetime import timedelta
import aimaster
ATTEMPT = int(os.environ.get("AIMASTER_ATTEMPT", 0))
"""


def script(sandbox, code):
    return sandbox.script(PRELUDE + textwrap.dedent(code))


def run(sandbox, flags, code):
    return sandbox.run(flags, script(sandbox, code), PACKAGE)
