"""The host's end of relay.c: passes on the command's input, output, Ctrl-C and exit code."""

import os
import select
import signal
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_HEADER = struct.Struct("<HH")  # the kind and the length; kinds 1 and 2 are those descriptors
_EXITED = 3
_SECOND_INTERRUPT_S = 2
_SIGNAL_CHECK_S = 0.1


def reserve_standard_descriptors() -> None:
    """If the caller closed one, a socket could take its number and be mistaken for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def relay_arguments() -> list[str]:
    """Tells the relay which streams are a terminal or are one, and the terminal's size."""
    outputs = [fd for fd in (1, 2) if os.isatty(fd)]
    if not outputs:
        return ["=" if os.path.sameopenfile(1, 2) else "", "0", "0"]
    columns, rows = os.get_terminal_size(outputs[0])
    terminals = [0, *outputs] if os.isatty(0) else outputs
    return ["".join(map(str, terminals)), str(rows), str(columns)]


def await_start(control: socket.socket, timeout_s: float) -> bool:
    """Whether the command started, rather than QEMU ending or the time running out."""
    ready, _, _ = select.select([control], [], [], timeout_s)
    return bool(ready and control.recv(_HEADER.size, socket.MSG_WAITALL))


def relay(control: socket.socket, stdin: socket.socket) -> int | None:
    """The command's exit code, or None if the guest ended first."""
    threading.Thread(target=_send_input, args=[stdin], daemon=True).start()
    with _interrupts_sent_to(control), suppress(EOFError, ConnectionResetError):
        while True:
            kind, length = _HEADER.unpack(_receive(control, _HEADER.size))
            data = _receive(control, length)
            if kind == _EXITED:
                return data[0]
            while data:
                select.select([], [kind], [])  # the caller's pipe may be non-blocking
                with suppress(BlockingIOError):
                    data = data[os.write(kind, data) :]
    return None


def _receive(port: socket.socket, size: int) -> bytes:
    """Waits in short spells: Python holds a signal that just precedes a wait until that ends."""
    data = b""
    while len(data) < size:
        if select.select([port], [], [], _SIGNAL_CHECK_S)[0]:
            if not (more := port.recv(size - len(data))):
                raise EOFError
            data += more
    return data


def _send_input(port: socket.socket) -> None:
    # With the signal blocked, a background job's read of the terminal fails and does not stop it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN, signal.SIGINT, signal.SIGTERM])
    with suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, 1 << 16)):
            port.sendall(data)
    with suppress(OSError):
        port.shutdown(socket.SHUT_WR)


@contextmanager
def _interrupts_sent_to(control: socket.socket) -> Iterator[None]:
    """Ctrl-C goes to the command, which may have a report to finish. Two in a row end the guest."""
    last = -float("inf")

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last < _SECOND_INTERRUPT_S:
            raise KeyboardInterrupt
        last = time.monotonic()
        control.send(b"\3")

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
