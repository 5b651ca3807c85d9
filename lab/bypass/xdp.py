"""AF_XDP on an interface, as a port."""

import ctypes
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from latprobe.host.errors import UnsupportedError, require_root
from latprobe.host.interfaces import find_interface
from latprobe.host.native import BUILT, library
from latprobe.host.netns import Namespace
from latprobe.host.offloads import preserve_receive_offloads
from latprobe.lab.bypass.port import Port, opened


@dataclass(frozen=True)
class Claim:
    """latprobe's share of an interface that the kernel goes on using."""

    ip: str
    port: int
    answers_pings: bool = False


class _Claim(ctypes.Structure):
    _fields_ = (
        ("ip", ctypes.c_uint8 * 4),
        ("port", ctypes.c_uint16),
        ("answers_pings", ctypes.c_uint16),
    )


class _Mode(ctypes.Structure):
    _fields_ = (("native", ctypes.c_bool), ("zero_copy", ctypes.c_bool))


@contextmanager
def xdp_port(namespace: Namespace, name: str, claim: Claim | None) -> Iterator[Port]:
    """With no `claim`, the port gets every frame."""
    require_root("AF_XDP")
    interface = find_interface(name, namespace)
    if interface.xdp_mode:
        raise UnsupportedError(f"{name} already has an XDP program", "use another interface")
    link = namespace.query("link", "show", "dev", name)[0]
    if link["link_type"] != "ether":
        raise UnsupportedError(f"{name} is not an Ethernet interface")
    native_claim, mode = _Claim(), _Mode()
    shared_mtu = link["mtu"] if claim else 0
    if claim:
        native_claim.ip[:] = socket.inet_aton(claim.ip)
        native_claim.port, native_claim.answers_pings = (
            socket.htons(claim.port),
            claim.answers_pings,
        )

    with ExitStack() as stack:
        stack.enter_context(preserve_receive_offloads(namespace, name))
        with namespace.entered():
            arguments = (
                os.fsencode(name),
                bytes(BUILT / "redirect.bpf.o"),
                ctypes.byref(native_claim),
            )
            pointer = stack.enter_context(
                opened(library("bypass").xsk_open, *arguments, shared_mtu, ctypes.byref(mode))
            )
        copying, hook = "zero-copy" if mode.zero_copy else "copy", mode.native
        words = f"{copying}, {'native' if hook else 'generic'} XDP"
        yield Port(pointer, link["address"], words, offloaded=interface.kind == "veth")
