"""examples/quickstart, from an empty build directory."""

import json

import pytest

from harness import SOURCE_DIR


@pytest.fixture(scope="module")
def build_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("quickstart")


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], pytest.param(["pytorch"], marks=pytest.mark.pytorch)])
def test_the_job_survives_a_crash_and_a_hang(sandbox, build_dir, arguments):
    env = {"AIMASTER_BUILD_DIR": build_dir, "TMPDIR": sandbox.path}
    demo = sandbox.spawn([SOURCE_DIR / "examples/quickstart", *arguments], env)
    assert demo.popen.wait(900) == 0
    assert "survived a crash and a hang" in demo.stdout
    [path] = sandbox.path.glob("aimaster-quickstart.*/disturbed/report.json")
    report = json.loads(path.read_text())
    assert [incident["kind"] for incident in report["incidents"]] == ["failure", "hang"]
    assert report["resumed"]["from"] == "kept_state"
    assert sandbox.processes() == []
