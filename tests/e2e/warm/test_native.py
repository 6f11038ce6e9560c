"""State that we cannot look at: in native code, or deep inside a large object."""

import subprocess

import pytest

from e2e.warm.rig import kill_attempt, restart, said, starts, template, wait_standby

pytestmark = pytest.mark.slow

# An extension that keeps its setting on the heap, under names that tell nothing.
EXTENSION = """
    #include <Python.h>
    static long *cell;
    static PyObject *tune(PyObject *m, PyObject *value) {
        *cell = PyLong_AsLong(value);
        Py_RETURN_NONE;
    }
    static PyObject *level(PyObject *m, PyObject *none) { return PyLong_FromLong(*cell); }
    static PyMethodDef methods[] = {{"tune", tune, METH_O}, {"level", level, METH_NOARGS},
                                    {"get_level", level, METH_NOARGS}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "engine", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_engine(void) {
        cell = calloc(1, sizeof *cell);
        return PyModule_Create(&module);
    }
"""
LARGE = """
    DEEP = [[[[[[[["old"]]]]]]]]
    WIDE = [["old"] for _ in range(300)]
    TABLE = bytearray(2 << 20)
"""
UPWARD = "0x800 if os.uname().machine == 'x86_64' else 0x400000"

# What the script does, what the import then reads, and what it finds.
CHANGES = {
    "extension": ("engine.tune(7)", "engine.level()", 7),
    "through a function": ("def set_up(): engine.tune(7)\nif True: set_up()", "engine.level()", 7),
    "through a method": (
        "class Run:\n def start(self): engine.tune(7)\nRun().start()",
        "engine.level()",
        7,
    ),
    "through a module": ("import mine; mine.set_up()", "engine.level()", 7),
    "through a library": ("import wrapper; wrapper.set_up()", "engine.level()", 7),
    "the C library's seed": ("ctypes.CDLL(None).srand(7)", "ctypes.CDLL(None).rand()", 1045618677),
    "rounding": (f"ctypes.CDLL('libm.so.6').fesetround({UPWARD})", "float(1) + 1e-30 > 1", True),
    "the standard library": ("import csv; csv.field_size_limit(7)", "csv.field_size_limit()", 7),
    "a resource limit": (
        "import resource; resource.prlimit(0, resource.RLIMIT_CORE, (0, 0))",
        "resource.getrlimit(resource.RLIMIT_CORE)",
        (0, 0),
    ),
    "deep": ("large.DEEP[0][0][0][0][0][0][0][0] = 7", "large.DEEP[0][0][0][0][0][0][0][0]", 7),
    "wide": ("large.WIDE[299][0] = 7", "large.WIDE[299][0]", 7),
    "a large array": ("large.TABLE[0] = 7", "large.TABLE[0]", 7),
}
IMPORTS = "import csv, ctypes, os, resource, engine, large"


def install_engine(rig, directory):
    include = subprocess.check_output(
        [rig.python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"], text=True
    )
    compiler = ["cc", "-shared", "-fPIC", f"-I{include.strip()}", "-xc", "-", "-o"]
    subprocess.run([*compiler, directory / "engine.so"], input=EXTENSION.encode(), check=True)


def start(rig, change, read, **options):
    install_engine(rig, rig.packages)
    rig.install("large", LARGE)
    rig.install("wrapper", "def set_up(): import engine; engine.tune(7)")
    rig.install("reader", f"{IMPORTS}\nSEEN = {read}")
    (rig.sandbox.path / "mine.py").write_text("from engine import tune\ndef set_up(): tune(7)")
    code = f"{IMPORTS}, worker\n{change}\nimport reader\nprint(reader.SEEN, flush=True)"
    return rig.start(code, **options)


@pytest.mark.parametrize(("change", "read", "seen"), CHANGES.values(), ids=CHANGES)
def test_an_import_that_may_read_it_is_left_to_the_attempt(rig, change, read, seen):
    job = start(rig, change, read)
    restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert job.log(attempt=0) == job.log(attempt=1) == f"{seen}\n"


@pytest.mark.parametrize("name", ["extension", "the C library's seed", "rounding", "deep"])
def test_a_change_that_only_a_resumed_script_makes(rig, name):
    change, read, seen = CHANGES[name]
    job = start(rig, f"if worker.ATTEMPT: {change}", read)
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, f"{seen}\n")


def test_definitions_and_later_calls_leave_it_warm(rig):
    install_engine(rig, rig.packages)
    rig.install("reader", "import engine; SEEN = engine.level()")
    code = """
        import logging, sys, engine
        sys.path.append("/nowhere")
        log = logging.getLogger(__name__)
        def set_up(): engine.tune(7)
        import reader
        set_up()
    """
    job = rig.start(code)
    standby = restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert standby not in rig.importers("reader")


def test_a_frameworks_import_asks_its_native_code(rig):
    rig.install(
        "torch", "from torch import engine\ndef train(): from torch import late; return late"
    )
    rig.install("torch.late", "import torch; SEEN = torch.engine.get_level()")
    install_engine(rig, rig.packages / "torch")
    job = rig.start("import torch; torch.engine.tune(7); print(torch.train().SEEN)")
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, "7\n")


def install_client(rig, body, package="client"):
    """A package whose native library does that as it loads, and may set `kept`."""
    headers = ("pthread", "stdio", "stdlib", "time", "unistd", "sys/random")
    source = "".join(f"#include <{name}.h>\n" for name in headers)
    source += f"long kept; __attribute__((constructor)) void load(void) {{ {body} }}"
    library = rig.install_native("client", source)
    code = f"import ctypes; KEPT = ctypes.c_long.in_dll(ctypes.CDLL('{library}'), 'kept')"
    rig.install(package, code)


@pytest.mark.parametrize(
    ("body", "action"),
    [
        ("kept = getpid();", "ask for its process id"),
        ("getrandom(&kept, sizeof kept, 0);", "draw random bytes"),
        ("pthread_atfork(NULL, NULL, tzset);", "ask to hear of forks"),
        ("srand(time(NULL)); kept = rand();", "read the clock"),
    ],
)
def test_native_code_that_may_tell_a_fork_from_a_new_process_is_not_forked(rig, body, action):
    install_client(rig, body)
    job = rig.start("import client")
    wait_standby(job)
    assert not template(job)
    assert said(job, f".* since native code in `import client` may {action}")


def test_native_code_that_keeps_the_time(rig):
    body = (
        "struct timespec t; timespec_get(&t, TIME_UTC); kept = t.tv_sec * 1000000000 + t.tv_nsec;"
    )
    install_client(rig, body)
    code = "import heavy, time; now = time.time_ns(); import client; print(client.KEPT.value > now)"
    job = rig.start(code)
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, "True\n")


@pytest.mark.parametrize("path", ['"conf/level"', 'getenv("CLIENT_CONF")'])
def test_a_file_that_native_code_has_read(rig, path):
    file = rig.sandbox.path / "conf/level"
    file.parent.mkdir()
    file.write_text("1")
    install_client(rig, f'FILE *f = fopen({path}, "r"); fscanf(f, "%ld", &kept); fclose(f);')
    job = rig.start("import client; print(client.KEPT.value)", env={"CLIENT_CONF": file})
    wait_standby(job)
    file.write_text("2")
    kill_attempt(job)
    assert (job.wait(), job.log(attempt=1)) == (0, "2\n")


def test_a_variable_that_a_frameworks_native_code_reads_after_the_rank_has_joined(rig):
    install_client(rig, 'kept = atoi(getenv("LEVEL"));', "keras")
    code = """
        import heavy, os, worker
        worker.aim.aimaster_heartbeat()
        os.putenv("LEVEL", str(worker.ATTEMPT))
        import keras
        print(keras.KEPT.value)
    """
    job = rig.start(code)
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, "1\n")


def test_an_import_that_changes_the_floating_point_mode_does_so_in_its_place(rig):
    rig.install("fast", f"import ctypes; ctypes.CDLL('libm.so.6').fesetround({UPWARD})")
    show = "print(float(1) + 1e-30 > 1)"
    job = rig.start(f"import heavy\n{show}\nimport fast\n{show}")
    restart(job)
    assert (job.wait(), starts(job), job.log(attempt=1)) == (0, ["warm"], "False\nTrue\n")
