import re
import shutil
import textwrap
from pathlib import Path

from e2e.scenario import trainer
from harness import command_line


def keeper(sandbox, code):
    """The command for a script that can use all of keeping.py and worker.py."""
    shutil.copy(Path(__file__).with_name("keeping.py"), sandbox.path)
    return trainer(sandbox, "from keeping import *\n" + textwrap.dedent(code))


def starts(job, instance="worker-0"):
    return re.findall(rf"\[{instance}\] \w+ starts at (.*)", job.stdout)


def store_of(sandbox):
    [pid] = [pid for pid in sandbox.processes() if command_line(pid)[0].startswith("aim-state")]
    return pid
