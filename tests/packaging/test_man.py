"""The man pages say all that --help says."""

import gzip
import re

import pytest
from installed import succeed

from harness import BUILD_DIR

pytestmark = pytest.mark.slow

PAGES = BUILD_DIR / "share/man/man1"


def words(text):
    """But for what the page's own headings and fonts replace."""
    return re.sub(r"Usage:|Examples?:|`", "", text).lower().replace(".", " ").split()


def test_each_command_has_a_valid_page_with_every_word_of_its_help(sandbox):
    listing = sandbox.aimaster("--help").stdout
    commands = re.findall(r"^  (?!aimaster)([a-z]+) +[A-Z]", listing, re.MULTILINE)
    assert {"run", "coordinator", "explain"} <= set(commands)
    pages = {"aimaster": [], **{f"aimaster-{command}": [command] for command in commands}}
    assert {path.name for path in PAGES.iterdir()} == {f"{name}.1.gz" for name in pages}
    for name, command in pages.items():
        (sandbox.path / name).write_bytes(gzip.decompress((PAGES / f"{name}.1.gz").read_bytes()))
        text = succeed(sandbox, ["mandoc", "-Wwarning", "-Tascii", "-Owidth=999", name])
        shown = iter(words(re.sub(".\b", "", text)))
        for word in words(sandbox.aimaster([*command, "--help"]).stdout):
            assert word in shown, f"{name} lacks {word!r}, or has it out of order"
