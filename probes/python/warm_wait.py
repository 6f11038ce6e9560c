"""Warm restart: a standby's life, from its start to the order that makes it an attempt."""

import gc
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from startup import load
    from warm_record import Owner
    from warm_standby import Standby
    from warm_state import AgentFile, Channels, read_file
    from warm_takeover import Takeover
    from warm_template import Template
else:
    globals().update(load("warm_takeover.py"), Template=load("warm_template.py")["Template"])


def count_modules(standby: "Standby") -> int:
    return sum(len(entry.modules) for entry in standby.imports)


def prepare(standby: "Standby") -> "list[str] | None":
    """Returns what more there is to say of it, or None if it is of no use."""
    ledger, _, may_fork = standby.variable.split()
    template = Template(standby, AgentFile(ledger)) if may_fork == "1" else None
    obstacle = standby.warm(AgentFile(ledger))
    if standby.skipped:
        standby.channels.note("skipped", ", ".join(f"`import {name}`" for name in standby.skipped))
    if obstacle and count_modules(standby) == 0:
        standby.channels.note("declined", obstacle)
        return None
    gc.collect()  # now, rather than in the attempt's first step
    remarks = []
    objection = template and template.find_objection()
    if objection:
        remarks.append(f"each restart will need a new one, since {objection}")
    elif template:
        remarks.append(f"forked from pid {os.getpid()}")
        if not template.serve():
            return None
        obstacle = standby.warm(AgentFile(standby.variable.split()[0]))
    return remarks + ([f"it ends where {obstacle}"] if obstacle else [])


def wait_for_order(standby: "Standby") -> bool:
    remarks = prepare(standby)
    if remarks is None:
        return False
    takeover = Takeover(standby)
    count = count_modules(standby)
    resident_mib = int(read_file("/proc/self/statm").split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
    summary = "; ".join([f"{count} module{'s' * (count != 1)}, {resident_mib} MiB", *remarks])
    order = standby.await_order("ready", summary)
    if order:
        takeover.begin(order)
    return bool(order)


def stand_by(channels: "Channels", owner: "Owner", variable: str) -> None:
    """Returns, and so lets the script run, only once this process is an attempt."""
    try:
        if wait_for_order(Standby(channels, owner, variable)):
            return
    except Exception as error:
        channels.note("declined", f"its standby failed ({type(error).__name__}: {error})")
    os._exit(1)
