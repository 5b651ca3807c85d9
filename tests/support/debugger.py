"""A client for the gdb stub and QMP socket of an exact guest."""

import contextlib
import json
import socket
from pathlib import Path

_TIMEOUT_S = 300
_RIP_OFFSET, _RSP_OFFSET = 16 * 8, 7 * 8  # in the reply to `g`
_MAX_READ_BYTES = 2000


def build_vm_args(directory):
    """Return the `latprobe vm` options that create both sockets in `directory`."""
    words = []
    for name in ("gdb", "qmp"):
        words += [f"-{name}", f"unix:{Path(directory, name)},server=on,wait=off"]
    return [f"--qemu-arg={word}" for word in words]


def _connect(path):
    endpoint = socket.socket(socket.AF_UNIX)
    endpoint.settimeout(_TIMEOUT_S)
    endpoint.connect(str(path))
    return endpoint


class Debugger:
    """The guest is halted from construction until `close`, except inside `run_to` and `step`."""

    def __init__(self, directory):
        self._qmp_path = Path(directory, "qmp")
        self._stub = _connect(Path(directory, "gdb"))
        self._received = b""
        self._send("qAttached")
        while self._receive().startswith("T"):  # the stop that connecting causes
            pass

    def close(self):
        with self._stub, contextlib.suppress(OSError):
            self._request("D")

    def run_to(self, *addresses):
        for address in addresses:
            self._request(f"Z1,{address:x},1")
        self._request("c")
        for address in addresses:
            self._request(f"z1,{address:x},1")

    def step(self):
        """Execute one instruction with interrupts masked, and return the next one's address."""
        self._request("s")
        return self._read_register(_RIP_OFFSET)

    def read_return_address(self):
        """Valid at the first instruction of a function."""
        return int.from_bytes(self.read_memory(self._read_register(_RSP_OFFSET), 8), "little")

    def read_memory(self, address, size):
        return b"".join(
            bytes.fromhex(self._request(f"m{address + at:x},{min(size - at, _MAX_READ_BYTES):x}"))
            for at in range(0, size, _MAX_READ_BYTES)
        )

    def read_instruction_count(self):
        """Connects for each query: an open QMP socket would get two events per step."""
        with _connect(self._qmp_path) as endpoint, endpoint.makefile("rb") as lines:
            endpoint.sendall(b'{"execute":"qmp_capabilities"}{"execute":"query-replay"}')
            replies = (json.loads(line).get("return") for line in lines)
            return next(reply["icount"] for reply in replies if reply)

    def _read_register(self, offset):
        return int.from_bytes(bytes.fromhex(self._request("g")[2 * offset :][:16]), "little")

    def _request(self, command):
        self._send(command)
        return self._receive()

    def _send(self, command):
        data = command.encode()
        self._stub.sendall(b"$%s#%02x" % (data, sum(data) % 256))

    def _receive(self):
        while (end := self._received.find(b"#")) < 0 or len(self._received) < end + 3:
            if not (data := self._stub.recv(65536)):
                raise ConnectionError("QEMU closed the gdb socket")
            self._received += data
        packet, self._received = self._received[:end], self._received[end + 3 :]
        return packet.partition(b"$")[2].decode()
