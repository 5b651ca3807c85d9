"""Runs other programs, so that none outlives latprobe and a missing one names its package."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from latprobe.host.errors import LatprobeError, missing_package
from latprobe.host.native import BUILT, libc

Argv = Sequence[str | Path]

_PR_SET_PDEATHSIG = 1
_PACKAGES = {
    "busybox": "busybox-static",
    "depmod": "kmod",
    "insmod": "kmod",
    "ip": "iproute2",
    "iptables-restore": "iptables",
    "ip6tables-restore": "iptables",
    "iptables-save": "iptables",
    "ip6tables-save": "iptables",
    "lspci": "pciutils",
    "modinfo": "kmod",
    "modprobe": "kmod",
    "nft": "nftables",
    "perf": "linux-perf",
    "qemu-system-x86_64": "qemu-system-x86",
    "rmmod": "kmod",
    "tc": "iproute2",
    "xdp-filter": "xdp-tools",
}


def find(name: str | Path) -> str:
    """The program's path. The sbin folders count, though a user's PATH may leave them out."""
    found = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if found is None:
        raise missing_package(str(name), _PACKAGES.get(str(name), str(name)))
    return found


@contextmanager
def started(argv: Argv, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A child that is killed when the block ends, or when the thread that started it dies."""
    parent = os.getpid()
    prctl = libc().prctl

    def die_with_parent() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    command = [find(argv[0]), *argv[1:]]
    with subprocess.Popen(command, preexec_fn=die_with_parent, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def kept(argv: Argv, cpu: int | None = None, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Runs a program of which no descendant outlives it, the block or latprobe.

    Yields its parent, keeper.c, which ends last and with the program's status.
    """
    read_end, write_end = os.pipe()
    with os.fdopen(read_end), os.fdopen(write_end, "w") as lifeline:
        settings = [str(read_end), str(-1 if cpu is None else cpu)]
        command = [str(BUILT / "keeper"), *settings, find(argv[0]), *argv[1:]]
        with subprocess.Popen(
            command, pass_fds=[read_end], start_new_session=True, **options
        ) as keeper:
            try:
                yield keeper
            finally:
                lifeline.close()


def run(argv: Argv, stdin: str = "", **options: Any) -> str:
    """The program's output. If it fails, the error carries the program's own message."""
    pipe = subprocess.PIPE
    with started(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace", **options
    ) as child:
        output, complaint = child.communicate(stdin)
    if child.returncode != 0:
        raise LatprobeError(f"{Path(argv[0]).name} failed: {(complaint or output).strip()}")
    return str(output)
