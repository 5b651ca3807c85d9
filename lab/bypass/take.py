"""Borrows a spare NIC: it moves to a private namespace, and comes back however latprobe ends.

There the kernel can use it without touching this machine's routes, firewall or services.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError, require_root
from latprobe.host.guardian import undo
from latprobe.host.interfaces import find_interface
from latprobe.host.links import wait_for_link
from latprobe.host.netns import Namespace
from latprobe.lab.bypass.settings import link_settings
from latprobe.lab.bypass.spare import require_spare


@dataclass(frozen=True)
class Spare:
    """A NIC that nothing uses, and that no other latprobe can take."""

    name: str
    mac: str
    pci: Path | None
    restore: list[str]
    lock: int


@contextmanager
def reserved(name: str) -> Iterator[Spare]:
    """Changes nothing yet."""
    require_root("--take")
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(b"\0latprobe-take-" + os.fsencode(name)[:64])
        except OSError:
            raise LatprobeError(f"another latprobe has {name}", "wait for it to end") from None
        link = require_spare(name)
        pci = find_interface(name).pci_directory
        yield Spare(name, link["address"], pci, link_settings(link), lock.fileno())


@contextmanager
def taken(nic: Spare, address: str) -> Iterator[Namespace]:
    """The namespace in which `nic` has `address`, and reaches all others directly."""
    with ExitStack() as stack:
        namespace = stack.enter_context(Namespace.create())
        held = stack.enter_context(Path(namespace.path).open("rb")).fileno()
        script = [
            # After `metal` it is back already.
            f"{programs.find('nsenter')} --net=/proc/self/fd/{held} "
            'ip link set dev "$1" netns $$ 2>/dev/null',
            "trap 'exit ${failed:-0}' EXIT",
            *(f"{command} || failed=1" for command in nic.restore),
        ]
        stack.enter_context(undo("\n".join(script), nic.name, holding=[held, nic.lock]))
        programs.run(["ip", "link", "set", "dev", nic.name, "netns", namespace.path])
        if Path("/proc/sys/net/ipv6").exists():
            namespace.set_sysctl(f"net/ipv6/conf/{nic.name}/disable_ipv6", 1)
        namespace.run(["ip", "address", "add", f"{address}/32", "dev", nic.name])
        yield namespace


def bring_up(namespace: Namespace, name: str) -> None:
    """For the kernel's driver; `metal` starts the link itself."""
    namespace.run(["ip", "link", "set", "dev", name, "up"])
    namespace.run(["ip", "route", "replace", "default", "dev", name])
    wait_for_link(namespace, name)
