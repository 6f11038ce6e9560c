"""structure.py, on small projects that CMake really builds."""

import subprocess
import sys
from pathlib import Path

CHECKER = Path(__file__).with_name("structure.py")


def build(root, sources):
    (root / "libaimaster").mkdir()
    (root / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(sample C)\nadd_subdirectory(libaimaster)\n"
    )
    (root / "libaimaster/CMakeLists.txt").write_text(f"add_library(sample {' '.join(sources)})\n")
    for name, text in sources.items():
        (root / "libaimaster" / name).write_text(text)
    for command in ("-B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "--build build"):
        subprocess.run(["cmake", *command.split()], cwd=root, check=True, capture_output=True)


def check(root):
    command = [sys.executable, CHECKER, root / "build", root]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stdout.splitlines()


def test_a_circle_and_a_duplicate_struct_are_named(tmp_path):
    sources = {
        "a.c": "struct item { int x; };\nvoid b(void); void a(void) { b(); } void back(void) {}",
        "b.c": "void c(void); void b(void) { c(); }",
        "c.c": "/* one\n */\nstruct item\n{ char y; };\nvoid back(void); void c(void) { back(); }",
        "outside.c": "void a(void); void outside(void) { a(); }",
    }
    build(tmp_path, sources)
    assert check(tmp_path) == (
        1,
        [
            "3 files call each other in a circle:",
            "  libaimaster/a.c -> libaimaster/b.c: b",
            "  libaimaster/b.c -> libaimaster/c.c: c",
            "  libaimaster/c.c -> libaimaster/a.c: back",
            "struct item is defined more than once: libaimaster/a.c:1, libaimaster/c.c:3",
        ],
    )


def test_layered_files_pass_but_only_once_they_are_built(tmp_path):
    sources = {
        "a.c": "struct item { int x; };\nvoid b(void); void a(void) { b(); }",
        "b.c": 'struct item; /* struct item { */ char *s = "struct item {"; void b(void) {}',
    }
    build(tmp_path, sources)
    assert check(tmp_path) == (0, [])
    next(tmp_path.rglob("b.c.o")).unlink()
    assert check(tmp_path) == (1, [f"cannot read the build in {tmp_path}/build: nm failed"])
