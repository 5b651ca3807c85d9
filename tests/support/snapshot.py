"""The state of a machine that latprobe could change, read without latprobe's own code.

Each part is a function that returns a set of lines, so that two snapshots differ by lines.
"""

import contextlib
import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

_TRACING = Path("/sys/kernel/tracing")
_TRACING_FILES = (
    "current_tracer tracing_on tracing_thresh tracing_cpumask trace_clock trace_options"
    " max_graph_depth set_graph_function set_graph_notrace set_ftrace_filter set_ftrace_notrace"
    " set_ftrace_pid events/enable kprobe_events"
)
_LINK_KEYS = ("ifname", "address", "mtu", "qdisc", "promiscuity", "xdp")


def _text(path):
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def _link_targets(paths):
    for path in paths:
        with contextlib.suppress(OSError):
            yield str(path.readlink())


def _listing(folder):
    try:
        return list(Path(folder).iterdir())
    except OSError:
        return []


def descendants(pid="self"):
    """An orphan counts too, if the process is a subreaper."""
    tasks = _listing(f"/proc/{pid}/task")
    children = [int(child) for task in tasks for child in _text(task / "children").split()]
    return children + [below for child in children for below in descendants(child)]


def processes():
    commands = {pid: _text(f"/proc/{pid}/cmdline").replace("\0", " ") for pid in descendants()}
    return {f"{pid} {command[:120]!r}" for pid, command in commands.items()}


def tracing():
    settings = {f"{name}: {_text(_TRACING / name)}" for name in _TRACING_FILES.split()}
    return settings | set(map(str, _listing(_TRACING / "instances")))


def mounts():
    return set(_text("/proc/self/mounts").splitlines())


def bpf():
    libbpf, found = ctypes.CDLL("libbpf.so.1"), set()
    for kind in ("prog", "map", "link"):
        number = ctypes.c_uint(0)
        while getattr(libbpf, f"bpf_{kind}_get_next_id")(number, ctypes.byref(number)) == 0:
            found.add(f"{kind} {number.value}")
    return found


def bpf_held_by(pids):
    infos = "\n".join(_text(info) for pid in pids for info in _listing(f"/proc/{pid}/fdinfo"))
    return {" ".join(pair) for pair in re.findall(r"^(prog|map|link)_id:\s+(\d+)", infos, re.M)}


def namespaces_held_by(pids):
    paths = [path for pid in pids for path in _listing(f"/proc/{pid}/fd")]
    paths += [task / "ns/net" for pid in pids for task in _listing(f"/proc/{pid}/task")]
    return {target for target in _link_targets(paths) if target.startswith("net:")}


def namespaces():
    """A named one shows among the mounts."""
    return namespaces_held_by([os.getpid(), *descendants()])


def interfaces():
    found = set()
    for link in json.loads(_output("ip", "-json", "-details", "address")):
        addresses = [entry["local"] for entry in link["addr_info"] if entry["scope"] != "link"]
        found.add(repr([*map(link.get, _LINK_KEYS), "UP" in link["flags"], addresses]))
    return found


def firewall():
    legacy = _text("/proc/net/ip_tables_names") + "\n" + _text("/proc/net/ip6_tables_names")
    return {*_output("nft", "--stateless", "list", "ruleset").splitlines(), *legacy.split()}


def modules():
    """Those that latprobe loads itself. The kernel loads veth and the like, and keeps them."""
    return set(re.findall(r"^(?:latprobe|vfio)\S*", _text("/proc/modules"), re.M))


def drivers():
    return {
        f"{device.name} {(device / 'driver').resolve().name} {_text(device / 'driver_override')}"
        for device in _listing("/sys/bus/pci/devices")
    }


def files():
    folders = [os.environ["TMPDIR"], "/run", "/dev/shm", "/sys/fs/bpf"]
    walks = (walk for folder in folders for walk in os.walk(folder))
    return {f"{parent}/{name}" for parent, inner, names in walks for name in inner + names}


# Processes come first: while a guardian lives, the rest may still be changing.
PARTS = {
    part.__name__: part
    for part in (
        *(processes, namespaces, bpf, tracing, modules, drivers),
        *(mounts, files, interfaces, firewall),
    )
}


def snapshot(names=PARTS):
    return {name: PARTS[name]() for name in names}


def first_difference(before, own_bpf=None):
    """The first part that has changed, with its lines; or None.

    With `own_bpf`, other BPF objects are somebody else's.
    """
    for name, lines in before.items():
        now = PARTS[name]()
        if name == "bpf" and own_bpf is not None:
            lines, now = set(), now & own_bpf
        if now != lines:
            return {name: {"new": sorted(now - lines), "gone": sorted(lines - now)}}
    return None
