"""The far end in the kernel: a UDP and TCP echo service on one address."""

import ctypes
import errno
import select
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from latprobe.host.errors import LatprobeError, UsageError
from latprobe.host.native import library
from latprobe.host.netns import Namespace
from latprobe.lab.rtt.sockets import family_of, socket_address
from latprobe.lab.traffic.sockets import set_timeout
from latprobe.lab.traffic.worker import StopFlag, worker

_MOST_CONNECTIONS = 16
_LOOK_UP_US = 100_000
_STUCK_CLIENT_US = 1_000_000


class Echo:
    def __init__(self, port: int, may_poll: bool) -> None:
        self._port = port
        self._may_poll = may_poll
        self._answered = ctypes.c_int64()

    @property
    def answered(self) -> int:
        return self._answered.value

    def answer(self, endpoint: socket.socket, stop: StopFlag) -> None:
        set_timeout(endpoint, socket.SO_RCVTIMEO, _LOOK_UP_US)
        set_timeout(endpoint, socket.SO_SNDTIMEO, _STUCK_CLIENT_US)
        is_stream = endpoint.type == socket.SOCK_STREAM
        with endpoint:
            library("rtt").rtt_echo(
                *(endpoint.fileno(), self._port, is_stream, self._may_poll),
                *(ctypes.byref(self._answered), stop),
            )

    def accept(self, listener: socket.socket, stop: StopFlag) -> None:
        """Gives each connection a thread, which inherits this one's CPU."""
        threads: list[threading.Thread] = []
        while not stop[0]:
            if not select.select([listener], [], [], _LOOK_UP_US / 1e6)[0]:
                continue
            try:
                connection, _ = listener.accept()
            except OSError:  # the client has gone again
                continue
            threads = [thread for thread in threads if thread.is_alive()]
            if len(threads) == _MOST_CONNECTIONS:
                connection.close()
                continue
            threads.append(threading.Thread(target=self.answer, args=(connection, stop)))
            threads[-1].start()
        for thread in threads:
            thread.join()


def bound(namespace: Namespace, kind: socket.SocketKind, address: str, port: int) -> socket.socket:
    """A socket on exactly that address. The caller closes it."""
    with namespace.entered(), ExitStack() as stack:
        endpoint = stack.enter_context(socket.socket(family_of(address), kind))
        if kind == socket.SOCK_STREAM:
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            endpoint.bind(socket_address(address, port))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                raise UsageError(
                    f"{address} is not an address of the machine that is to answer",
                    "name one that `ip address` shows, or --take a spare NIC for it",
                ) from None
            raise LatprobeError(
                f"cannot use port {port} of {address}: {error.strerror}", "choose another --port"
            ) from None
        stack.pop_all()
        return endpoint


@contextmanager
def echoing(
    namespace: Namespace,
    address: str,
    port: int,
    cpu: int,
    protocols: Collection[str],
    may_poll: bool = True,
) -> Iterator[Echo]:
    """Answers over those of udp and tcp that `protocols` has. It polls when a request asks."""
    echo = Echo(port, may_poll)
    with ExitStack() as stack:
        if "udp" in protocols:
            datagrams = stack.enter_context(bound(namespace, socket.SOCK_DGRAM, address, port))
            stack.enter_context(worker(lambda stop: echo.answer(datagrams, stop), cpu))
        if "tcp" in protocols:
            listener = stack.enter_context(bound(namespace, socket.SOCK_STREAM, address, port))
            listener.listen()
            listener.setblocking(False)
            stack.enter_context(worker(lambda stop: echo.accept(listener, stop), cpu))
        yield echo
