"""What an ordinary host sees of a bypass stack. It runs here and in the guest alike."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from latprobe.cli.main import main
from latprobe.host import native
from latprobe.host.netns import Namespace
from latprobe.lab.traffic.sockets import set_timeout
from tests.lab.bypass.frames import Wire

PORT = 7470
IN_FLIGHT = 100
SO_RCVBUFFORCE = 33


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


@contextmanager
def serving(*arguments):
    """`latprobe rtt --serve`, once it is ready. A fork saves the guest the slow imports."""
    output, messages = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.dup2(output[1], 1)
            os.dup2(messages[1], 2)
            sys.argv = ["latprobe", "rtt", "--json", "--duration", "3000", "--serve", *arguments]
            main()
        finally:
            os._exit(0)
    os.close(output[1])
    os.close(messages[1])
    server = SimpleNamespace(pid=pid, report=None)
    with os.fdopen(output[0]) as stdout, os.fdopen(messages[0]) as stderr:
        try:
            first = stderr.readline()
            assert first.startswith("serving"), first
            yield server
        finally:
            os.kill(pid, signal.SIGTERM)
            document, server.messages = stdout.read(), stderr.read()
            os.waitpid(pid, 0)
    server.report = document and json.loads(document)


def udp_echoes(address, count):
    """How many of `count` datagrams, of all sizes, come back as they were sent."""
    noise, right = random.Random(1).randbytes(4096), 0
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.connect((address, PORT))
        client.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 20)
        set_timeout(client, socket.SO_RCVTIMEO, 20_000_000)
        for start in range(0, count, IN_FLIGHT):
            numbers = range(start, min(start + IN_FLIGHT, count))
            batch = [noise[n % 2003 : n % 2003 + n * 7 % 1473] for n in numbers]
            for payload in batch:
                client.send(payload)
            right += sum(client.recv(2000) == payload for payload in batch)
    return right


@contextmanager
def syscalls_of_loop(pid):
    """The kernel's own list of the system calls that the server's second thread makes."""
    (thread,) = {task.name for task in Path(f"/proc/{pid}/task").iterdir()} - {str(pid)}
    instance = Path("/sys/kernel/tracing/instances/rtt-test")
    instance.mkdir()
    calls = []
    try:
        (instance / "set_event_pid").write_text(thread)
        (instance / "events/raw_syscalls/sys_enter/enable").write_text("1")
        yield calls
        calls += re.findall(r"NR (\d+)", (instance / "trace").read_text())
    finally:
        instance.rmdir()


def visit(stack, count, nic, address, far, far_nic, far_address, traced=False, built=None):
    """Serves on `nic`, and sends it faulty frames, pings and datagrams from the namespace `far`."""
    native.BUILT = Path(built or native.BUILT)
    seen = {}
    with Namespace.named(far) as there:
        with Namespace() as here:
            links = here.query("link", "show", nic) + there.query("link", "show", far_nic)
        mac, far_mac = (bytes.fromhex(link["address"].replace(":", "")) for link in links)
        faulty = Wire(far_mac, far_address, mac, address).faulty(PORT)
        sh(f"ip link set {nic} mtu 3000")
        there.configure(f"link set {far_nic} mtu 3000", f"neighbour flush dev {far_nic}")
        with serving(address, "--stack", stack, "--take", nic) as server, there.entered():
            while there.query("link", "show", far_nic)[0]["operstate"] != "UP":
                time.sleep(0.05)
            with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
                for frame in (frame for frames in faulty.values() for frame in frames):
                    raw.sendto(frame, (far_nic, 0))
            # A flood adds 100 a second during a stall, so few in flight keep the ring from filling.
            seen["ping"] = sh(f"ping -n -f -l 20 -c {count} -W 20 -p a55a {address}")
            seen["udp"] = udp_echoes(address, count)
            if traced:
                with syscalls_of_loop(server.pid) as calls:
                    udp_echoes(address, 50)
                seen["syscalls"] = len(calls)
                seen["interrupts"] = Path("/proc/interrupts").read_text()
        sh(f"ip link set {nic} mtu 1500")
        there.configure(f"link set {far_nic} mtu 1500")
    seen["faulty"] = {reason: len(frames) for reason, frames in faulty.items()}
    return seen | {"report": server.report, "messages": server.messages}


if __name__ == "__main__":
    print(json.dumps(visit(**json.loads(sys.argv[1]))))
