"""xdp-filter on a private network's port.

It pins its maps under fixed names, which the machine's own xdp-filter would share. So each load
gets a mount namespace with a bpffs of its own. Only a descriptor holds that, and the pins go when
the descriptor does, even after SIGKILL.
"""

import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from latprobe.host import programs
from latprobe.host.errors import UnsupportedError
from latprobe.host.native import checked, libc, system_library
from latprobe.host.netns import Namespace
from latprobe.lab.firewall.idle import idle_sources
from latprobe.lab.network import LEFT
from latprobe.lab.traffic.senders import Address

_BPFFS = "/sys/fs/bpf"
_CLONE_NEWNS = 0x20000
_MS_REC_PRIVATE = 0x4000 | 0x40000


def xdp_filter_mode() -> str:
    programs.find("xdp-filter")
    return "generic XDP, whose copy of the packet is part of every count's time"


@contextmanager
def xdp_filtering(namespace: Namespace, count: int, ipv6: bool) -> Iterator[None]:
    """In generic mode: native XDP would move veth to another receive path than the others take."""
    with ThreadPoolExecutor(1) as thread:  # the mount namespace is that thread's alone
        mounts = thread.submit(_load, namespace, count, ipv6).result()
    with mounts:
        yield


def _load(namespace: Namespace, count: int, ipv6: bool) -> BinaryIO:
    program, family = programs.find("xdp-filter"), "ipv6" if ipv6 else "ipv4"
    _enter_private_mounts()
    sources = idle_sources(count, ipv6)
    env = os.environ | {"LIBXDP_BPFFS": _BPFFS}
    with namespace.entered():
        programs.run([program, "load", "--mode", "skb", "--features", family, LEFT], env=env)
        if sources:
            programs.run([program, "ip", "--mode", "src", str(sources[0])], env=env)
            _copy_entry(f"{_BPFFS}/xdp-filter/filter_{family}", sources[0], sources[1:])
    return Path("/proc/thread-self/ns/mnt").open("rb")


def _enter_private_mounts() -> None:
    try:
        checked(libc().unshare(_CLONE_NEWNS))
        checked(libc().mount(None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None))
        for kind, place in ((b"bpf", _BPFFS), (b"tmpfs", "/run")):  # /run has its lock file
            checked(libc().mount(kind, place.encode(), kind, ctypes.c_ulong(0), None))
    except OSError as error:
        raise UnsupportedError(f"cannot mount a private bpffs: {error.strerror}") from None


def _copy_entry(pinned: str, model: Address, others: list[Address]) -> None:
    """xdp-filter takes one address a call, which would be minutes for thousands."""
    libbpf = system_library("libbpf.so.1")
    value = (ctypes.c_uint64 * libbpf.libbpf_num_possible_cpus())()
    try:
        with os.fdopen(checked(libbpf.bpf_obj_get(pinned.encode())), "rb", 0) as entries:
            fd = entries.fileno()
            checked(libbpf.bpf_map_lookup_elem(fd, model.packed, value))
            for address in others:
                checked(libbpf.bpf_map_update_elem(fd, address.packed, value, ctypes.c_uint64(0)))
    except OSError as error:
        raise UnsupportedError(f"cannot fill xdp-filter's map: {error.strerror}") from None
