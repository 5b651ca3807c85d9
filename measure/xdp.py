"""How a receive path's XDP step is timed. A program that is attached is never replaced."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from latprobe.host.errors import LatprobeError, UnsupportedError, UsageError
from latprobe.host.interfaces import Interface, find_interface
from latprobe.host.links import wait_for_link
from latprobe.host.netns import Namespace
from latprobe.host.offloads import preserve_receive_offloads
from latprobe.timeline.paths import Path
from latprobe.timeline.stages import Packets
from latprobe.tracer.capture.config import XdpConfig
from latprobe.tracer.capture.session import ProbeSession

_STANDARD_MTU = 1500
_NATIVE = ("XDP", "XDP_DONE")
_GENERIC = ("GENERIC_XDP", "GENERIC_XDP_DONE")


@dataclass(frozen=True)
class XdpChoice:
    interface: Interface | None
    config: XdpConfig | None
    is_requested: bool

    @property
    def description(self) -> str | None:
        if self.config is None:
            return None
        whose = (
            f"program {self.config.program_id}" if self.config.program_id else "latprobe's stamp"
        )
        return f"{'generic' if self.config.is_generic else 'native'}, {whose}"

    def restrict_path(self, path: Path) -> Path:
        """The path with only the XDP points that exist on this interface."""
        if self.config is None:
            return path.without(_NATIVE + _GENERIC)
        if self.config.is_generic:  # it begins by making room in the skb, before the program runs
            return path.without(_NATIVE).restaged("RECEIVED", "xdp")
        return path.without(_GENERIC)

    @contextmanager
    def attach_stamp(self, session: ProbeSession, namespace: Namespace) -> Iterator[None]:
        with ExitStack() as stack:
            if self.config and self.interface and not self.config.program_id:
                name = self.interface.name
                # igb and ixgbe reset the link on attach, on detach and when LRO changes.
                stack.callback(_wait_for_link_after_detach, namespace, name)
                if self.config.is_generic:
                    stack.enter_context(preserve_receive_offloads(namespace, name))
                try:
                    with namespace.entered():
                        stack.enter_context(session.attach_xdp_stamp(self.interface.index))
                except OSError as error:
                    raise _explain_attach_error(error, namespace, name, self.config) from None
                wait_for_link(namespace, name)
            elif (
                self.config
                and self.interface
                and self.is_requested
                and "xdp_program_entry" not in session.probes
            ):
                raise UnsupportedError(
                    f"{self.interface.name} has XDP program {self.config.program_id}, which "
                    "latprobe will not replace, and cannot time without fentry and its BTF",
                    "leave out --xdp; the program's time is then part of the stage around it",
                )
            yield

    def list_notes(self, session: ProbeSession, packets: Packets) -> list[str]:
        if not self.config or not self.config.program_id or self.config.is_generic:
            return []
        if "xdp_program_exit" not in session.probes:
            return ["Packets that the XDP program dropped could not be seen, or counted."]
        if any(drop.place == "xdp" for drop in packets.drops):
            return ["XDP's drops are those of the whole interface, whatever the selection."]
        return []


def _wait_for_link_after_detach(namespace: Namespace, name: str) -> None:
    # The measurement is over: a link that is gone or stays down must not discard it.
    with suppress(LatprobeError):
        if find_interface(name, namespace).up:
            wait_for_link(namespace, name)


def _explain_attach_error(
    error: OSError, namespace: Namespace, name: str, config: XdpConfig
) -> UnsupportedError:
    if config.is_generic:
        return UnsupportedError(f"cannot attach generic XDP to {name}: {error.strerror}")
    cause = f"cannot attach native XDP to {name}: {error.strerror}"
    if error.errno == errno.EOPNOTSUPP:
        cause = f"the driver of {name} has no native XDP"
    mtu = namespace.query("link", "show", "dev", name)[0]["mtu"]
    # Drivers without multi-buffer XDP reject a large MTU with any of these.
    if mtu > _STANDARD_MTU and error.errno in (errno.EOPNOTSUPP, errno.EINVAL, errno.ERANGE):
        return UnsupportedError(
            f"{cause} (its MTU is {mtu}, which may exceed the driver's limit for XDP)",
            f"use --xdp generic, or try an MTU of {_STANDARD_MTU}",
        )
    return UnsupportedError(cause, "use --xdp generic")


def choose_xdp(interface: Interface | None, mode: str | None) -> XdpChoice:
    """Watches the interface's own program if it has one; else stamps only if `mode` asks."""
    if interface is None:
        if mode:
            raise UsageError("--xdp needs an interface", "name it with --in")
        return XdpChoice(None, None, False)
    if interface.xdp_mode is None:
        return XdpChoice(
            interface, XdpConfig(mode == "generic", None) if mode else None, bool(mode)
        )
    if mode not in (None, interface.xdp_mode):
        raise UnsupportedError(
            f"{interface.name} has XDP attached already ({interface.xdp_mode}), and it stays there",
            "leave out --xdp to time that program",
        )
    if interface.xdp_mode not in ("native", "generic"):
        return XdpChoice(interface, None, False)
    return XdpChoice(
        interface, XdpConfig(interface.xdp_mode == "generic", interface.xdp_program), bool(mode)
    )
