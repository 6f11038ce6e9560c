import re

import pytest

from harness import SOURCE_DIR


@pytest.mark.slow
def test_a_few_seconds_of_fuzzing_find_nothing(sandbox):
    fuzzer = sandbox.spawn([SOURCE_DIR / "tests/e2e/wire/fuzz", 5, sandbox.path])
    assert fuzzer.popen.wait() == 0
    assert re.search(r"Done \d+ runs", fuzzer.stderr)
