"""Detects that an interface was deleted or created again while a measurement runs."""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from latprobe.host.errors import LatprobeError
from latprobe.host.links import get_route
from latprobe.host.netns import Namespace
from latprobe.host.stop import add_stop_check

_SIOCGIFNAME, _SIOCGIFINDEX = 0x8910, 0x8933
_IFREQ = struct.Struct("16si20x")  # ifr_name, ifr_ifindex


class InterfaceTracker:
    """Follows the interface that has `name`. A poll is one ioctl, and starts no process."""

    def __init__(self, control_socket: socket.socket, name: str) -> None:
        self._socket = control_socket
        self._name = name
        self.index = self._query_index(_SIOCGIFINDEX, 0) or 0
        self._deletion_count = 0
        self._creation_count = 0

    def poll_new_index(self) -> int | None:
        """Return the index of a new interface with the name, once; otherwise None."""
        index = self._query_index(_SIOCGIFINDEX, 0)
        is_present = self._deletion_count == self._creation_count
        if is_present and index == self.index:
            return None
        self._deletion_count += is_present
        if index is not None:
            self._creation_count += 1
            self.index = index
        return index

    def check_deleted(self) -> str | None:
        """Return a stop reason if `index` no longer exists. A rename keeps the index."""
        return None if self._query_index(_SIOCGIFNAME, self.index) else f"{self._name} was deleted"

    def get_notes(self) -> list[str]:
        """Describe the changes that `poll_new_index` has seen."""
        notes = []
        if count := self._creation_count:
            repeats = f" {count:,} times" if count > 1 else ""
            notes.append(
                f"{self._name} was deleted and created again{repeats}; the new interface was"
                " followed."
            )
        if self._deletion_count > self._creation_count:
            notes.append(f"{self._name} was deleted or renamed, and no interface has its name now.")
        return notes

    def _query_index(self, request: int, index: int) -> int | None:
        try:
            reply = fcntl.ioctl(self._socket, request, _IFREQ.pack(os.fsencode(self._name), index))
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            return None
        return int(_IFREQ.unpack(reply)[1])


@contextmanager
def track_interface(namespace: Namespace, name: str) -> Iterator[InterfaceTracker]:
    with namespace.entered():
        control_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with control_socket:
        yield InterfaceTracker(control_socket, name)


@contextmanager
def stop_on_deletion(namespace: Namespace, name: str) -> Iterator[None]:
    """Stop the measurement if interface `name` is deleted inside the block."""
    with track_interface(namespace, name) as tracker, add_stop_check(tracker.check_deleted):
        yield


@contextmanager
def stop_on_egress_deletion(namespace: Namespace, destination: str) -> Iterator[None]:
    """The same for the interface that routes to `destination`, lest a default route take over."""
    with ExitStack() as stack:
        with suppress(LatprobeError):  # the first send reports a missing route
            name = get_route(namespace, destination)["dev"]
            stack.enter_context(stop_on_deletion(namespace, name))
        yield
