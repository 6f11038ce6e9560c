"""-DAIMASTER_CUDA=OFF."""

import os
import shutil
import sys

import pytest

from harness import BUILD_DIR, SOURCE_DIR


@pytest.mark.slow
def test_the_library_has_no_gpu_hooks_and_passes_its_tests(sandbox):
    """The option changes nothing but the library, so the rest is taken from this build."""
    build = sandbox.path / "build"
    options = ["-DAIMASTER_CUDA=OFF", "-DAIMASTER_WERROR=ON", "-DAIMASTER_TESTS=OFF"]
    assert sandbox.spawn(["cmake", "-S", SOURCE_DIR, "-B", build, *options]).wait() == 0
    make = ["cmake", "--build", build, "--target", "aimaster", "--parallel", os.cpu_count()]
    assert sandbox.spawn(make).wait() == 0
    symbols = sandbox.spawn(["nm", "-D", build / "lib/libaimaster.so"])
    assert symbols.wait() == 0
    assert "aimaster_step" in symbols.stdout
    assert not {"ncclAllReduce", "cudaLaunchKernel@libcudart.so.13"} & set(symbols.stdout.split())

    (build / "tests").symlink_to(BUILD_DIR / "tests")
    for program in "bin/aimaster", "libexec/aimaster/gpu", "libexec/aimaster/stacks":
        (build / program).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD_DIR / program, build / program)
    tests = [
        "tests/e2e/library/test_library.py",
        "tests/gpu/test_cuda.py",
        "tests/gpu/test_watcher.py",
    ]
    command = [sys.executable, "-m", "pytest", "-m", "not slow", *tests]
    inner = sandbox.spawn(command, {"AIMASTER_BUILD_DIR": build}, cwd=SOURCE_DIR)
    assert inner.wait() == 0
    assert "built with -DAIMASTER_CUDA=OFF" in inner.stdout
