"""Warm restart: the standby's imports.

A standby is the instance's own command, held just before Python opens the script. So argv,
__main__, tracebacks and the exit status need no imitating. It repeats the imports of the ledger,
each in the setting that it had there, and keeps what each one read and did for warm_takeover.py.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    import native
    from hooks import Args
    from startup import load
    from warm_reads import Reads
    from warm_record import Owner, Tracker
    from warm_state import (
        DIRECTORY,
        VARIABLE_KINDS,
        AgentFile,
        Channels,
        Place,
        Setting,
        adopt_setting,
        change_setting,
        children,
        descriptors,
        is_installed,
        is_standard,
        merged,
        read_file,
        read_setting,
        signature,
    )
else:
    globals().update(load("warm_record.py"), Reads=load("warm_reads.py")["Reads"])

# What would make a context on a GPU: a module, and a function of it.
GPU_CALLS = {"torch._C": "_cuda_init"}

# Ours, which the script does not see.
HIDDEN = (b"AIMASTER_LEDGER", b"AIMASTER_STANDBY")


def warning_filters() -> "list[Any]":
    filters: list[Any] = sys.modules.get("warnings", sys.modules["_warnings"]).filters
    return filters


def names_in(directory: str) -> "set[str]":
    """The modules that it may hold."""
    try:
        return {name.partition(".")[0] for name in os.listdir(directory or ".")}
    except OSError:
        return set()


def search_path(imports: "list[Import]") -> "set[str]":
    return {
        os.path.join(entry.setting[DIRECTORY], name)
        for entry in imports
        for kind, name in entry.setting
        if kind == "sys.path"
    }


def find_shadows(imports: "list[Import]") -> "set[str]":
    """The user's files that bear the name of something imported."""
    packages = {
        name.partition(".")[0] for entry in imports for name in (entry.name, *entry.modules)
    }
    own = [entry for entry in search_path(imports) if not is_installed(entry + "/")]
    return {f"{entry}/{name}" for entry in own for name in names_in(entry) & packages}


class Import:
    """One import that was done ahead."""

    def __init__(self, name: str, overlay: "Setting", asked: "Place | None") -> None:
        self.name = name
        self.overlay = overlay
        self.asked = asked  # where the user's code asked for it, if it did
        self.setting: Setting = {}
        self.modules: list[str] = []  # those that are not the standard library's
        self.native = False
        self.reads: set[str] = set()
        self.effects: Setting = {}
        self.claims: dict[str, tuple[object, object]] = {}  # of shared state: before and after
        self.filters: list[tuple[bool, Any]] = []  # of warnings, and whether each was appended
        self.output = [b"", b""]


class Standby:
    def __init__(self, channels: "Channels", owner: "Owner", variable: str) -> None:
        self.channels = channels
        self.owner = owner
        self.variable = variable
        self.command = read_file("/proc/self/cmdline").split(b"\0")[:-1]
        pairs = (item.partition(b"=") for item in read_file("/proc/self/environ").split(b"\0"))
        self.environment = {name: value for name, _, value in pairs if name}
        self.launch = read_setting()
        self.path = sys.path[:]
        self.descriptors = set(descriptors())
        self.umask = os.umask(0)
        os.umask(self.umask)
        self.oom_score = read_file("/proc/self/oom_score_adj")
        self.origins: dict[str, str] = {}
        self.imports: list[Import] = []
        self.files: dict[str, object] = {}
        self.tracker = Tracker()
        self.current: Import | None = None
        self.shadows: set[str] = set()
        self.directories: list[str] = []  # that imports made, and an earlier fork may have removed
        self.renewed: Setting = {}  # the variables that the agent has changed since the launch
        self.set_oom_score(b"1000")
        self.greeting = take_output()
        importlib: Any = sys.modules["_frozen_importlib"]
        # A module that is loaded by its path comes to the first of these too.
        make_module, load_module = importlib._init_module_attrs, importlib._load_unlocked
        importlib._init_module_attrs = native.observed(make_module, self.before_load, None, None)
        importlib._load_unlocked = native.observed(load_module, None, self.after_load, None)

    def await_order(self, *note: str) -> "list[bytes]":
        """Sends any note once it listens. The order is empty if we are not wanted."""
        text = b""
        with open(self.variable.split()[1], "rb", buffering=0) as pipe:
            if note:
                self.channels.note(*note)
            while not text.endswith(b"\0\0"):
                more = pipe.read(1 << 16)
                if not more:
                    return []
                text += more
        return text.split(b"\0")[:-2]

    def take_variables(self, variables: "list[bytes]") -> None:
        changes: Setting = {}
        for variable in variables:
            name, is_set, value = variable.partition(b"=")
            self.environment[name] = value
            if not is_set:
                del self.environment[name]
            for kind in () if name in HIDDEN else VARIABLE_KINDS:
                changes[kind, os.fsdecode(name)] = self.environment.get(name)
        change_setting(changes)
        self.renewed.update(changes)
        self.launch = merged(self.launch, changes)
        self.tracker.baseline = merged(self.tracker.baseline, changes)

    def start_again(self, environment: "dict[bytes, bytes]") -> "NoReturn":
        """Nothing less than a new process image forgets an import."""
        adopt_setting(self.launch)
        self.set_oom_score(self.oom_score)
        os.umask(self.umask)
        for pid in children():
            os.kill(pid, _signal.SIGKILL)
        for number in set(descriptors()) - self.descriptors:
            os.closerange(number, number + 1)
        try:
            for number in _signal.valid_signals():
                if _signal.getsignal(number) == _signal.SIG_IGN:
                    _signal.signal(number, _signal.SIG_DFL)
        except ValueError:  # Only the main thread may.
            pass
        os.execve(sys.executable, self.command, environment)

    def set_oom_score(self, score: bytes) -> None:
        try:
            AgentFile("/proc/self/oom_score_adj").write(score, 0)
        except OSError:  # A sandbox may forbid it, and then both ways.
            return

    def refuse(self, objection: str) -> "NoReturn":
        assert self.current
        self.channels.bans.add(self.current.name, objection)
        take_output()
        self.start_again(self.environment)

    def before_load(self, args: "Args", _kwargs: object) -> None:
        spec = args[0]
        if self.current is None or is_standard(spec):
            return
        if self.owner.owns(spec):
            if not self.tracker.is_generated(spec):
                self.refuse(f"imports your module {spec.name}")
        elif self.origins.get(spec.name, spec.origin) != spec.origin:
            self.refuse(f"finds {spec.origin} in a standby, not {self.origins[spec.name]}")
        elif spec.has_location:
            self.files[spec.origin] = signature(spec.origin)
            self.current.modules.append(spec.name)
            self.current.native |= spec.origin.endswith(".so")

    def after_load(self, args: "Args", _kwargs: object) -> None:
        def guard(_args: object, _kwargs: object) -> None:
            if self.current:
                self.refuse("uses the GPU")

        module = sys.modules.get(args[0].name)
        name = GPU_CALLS.get(args[0].name)
        if name and hasattr(module, name):
            setattr(module, name, native.observed(getattr(module, name), guard, None, None))

    def run_import(self, entry: Import) -> None:
        self.current = entry
        try:
            adopt_setting(merged(self.tracker.baseline, entry.overlay))
            self.tracker.begin()
            __import__(entry.name)
        except BaseException as error:
            self.refuse(f"fails in a standby ({type(error).__name__}: {error})")
        objection = self.tracker.end()
        if objection:
            self.refuse(objection)
        self.current = None

    def import_ahead(self, entry: Import) -> None:
        filters = warning_filters()[:]
        libraries = read_file("/proc/self/maps").count(b".so")
        self.run_import(entry)
        tracker = self.tracker
        entry.native |= read_file("/proc/self/maps").count(b".so") > libraries  # through ctypes
        entry.setting, entry.effects = tracker.setting, tracker.effects
        entry.claims = {
            name: (tracker.shared[name], tracker.left[name]) for name in tracker.claimed
        }
        appended = False
        for item in warning_filters():
            appended |= item in filters
            if item not in filters:
                entry.filters.append((appended, item))
        entry.output = take_output()
        self.imports.append(entry)

    def warm(self, ledger: "AgentFile") -> "str | None":
        """Does those of the ledger's imports that are not done. Returns what has cut it short."""
        records = ledger.records()

        def table(wanted: str) -> "dict[str, Any]":
            return {name: value for kind, name, value in records if kind == wanted}

        self.own_files, self.origins, used, asked = map(table, ("file", "origin", "used", "asked"))
        self.skipped = sorted(set(table("awaited")) - set(table("reached")))
        if any(entry.name in self.skipped for entry in self.imports):
            self.start_again(self.environment)
        left_out = tuple(f"{name}." for name in self.skipped)
        bans = dict(self.channels.bans.records())
        done = len(self.imports)
        reads = Reads()
        obstacle = None
        places = {name: at for at, (kind, name, _) in enumerate(records) if kind == "import"}
        for _, name, overlay in (records[at] for at in sorted(places.values())):
            if name in bans:
                obstacle = f"`import {name}` {bans[name]}"
                break
            if name not in sys.modules and not f"{name}.".startswith(left_out):
                entry = Import(name, overlay, asked.get(name))
                reads.names, reads.set_by_script = entry.reads, {name for _, name in overlay}
                self.tracker.used = used.get(name, set())
                self.import_ahead(entry)
        reads.names = set()
        reads.close()
        self.shadows |= find_shadows(self.imports[done:])
        for directory in search_path(self.imports[done:]):
            if is_installed(directory + "/"):
                self.files.setdefault(directory, signature(directory))
        self.imports.sort(key=lambda entry: places.get(entry.name, 0))
        return obstacle


def take_pipes(paths: "list[bytes]") -> None:
    """Also in place of any copy that a library has made of the old ones."""
    files = descriptors()
    for standard, path in enumerate(paths, 1):
        pipe = os.open(path, os.O_WRONLY)
        for number, file in files.items():
            if file == files[standard]:
                os.dup2(pipe, number, os.get_inheritable(number))
        os.close(pipe)


def take_output() -> "list[bytes]":
    """Reads back what we have printed. Nobody else reads a standby's pipes."""
    output = []
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        pipe = os.open(f"/proc/self/fd/{number}", os.O_RDONLY | os.O_NONBLOCK)
        with open(pipe, "rb", buffering=0) as file:
            output.append(file.readall() or b"")
    return output
