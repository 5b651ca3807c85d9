"""Sends numbered datagrams among unrelated packets through a router, and captures them.

The sender and the reader read the clock around each call. tests/support/identity.py checks the
correlator's rows against those times.
"""

import contextlib
import os
import random
import socket
import struct
import time

import numpy as np

from latprobe.lab.network import LEFT, RIGHT, chain
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.session import Device, open_session

PORT = 7000
PROBE_OPTIONS = {
    "module": {"backend": "module"},
    "fentry": {"backend": "bpf"},
    "tracepoints": {"backend": "bpf", "tracepoints_only": True},
}
_UDP_SEGMENT = 103
_MAX_EVENTS_PER_PACKET = 2000
_MAX_BURST_SIZE = 12
_IN_FLIGHT_TIMEOUT_S = 5


def _write_sysfs(host, path, value):
    script = f"mount -t sysfs none /sys && echo {value} >/sys/class/net/{path}"
    host.namespace.run(["unshare", "--mount", "sh", "-c", script])


def _set_offloads(host, port, *features):
    host.namespace.run(["ethtool", "-K", port, *features])


def _keep_defaults(a, router, b, stack):
    pass


def _set_up_clones(a, router, b, stack):
    for host in (a, router, b):
        with host.namespace.entered():
            stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)))


def _set_up_nat(a, router, b, stack):
    rules = "table ip nat { chain out { type nat hook postrouting priority 100; masquerade; }; }"
    router.namespace.run(["nft", "-f", "-"], rules)


def _set_up_firewall(a, router, b, stack):
    """Every seventh packet or so is dropped, which frees its skb early."""
    rule = f"udp dport {PORT} @th,88,8 & 7 == 5 drop"
    chain = f"chain in {{ type filter hook forward priority 0; {rule}; }}"
    router.namespace.run(["nft", "-f", "-"], f"table ip f {{ {chain}; }}")


def _set_up_bridge(a, router, b, stack):
    router.namespace.configure(
        "link add br0 type bridge", f"link set {LEFT} master br0", f"link set {RIGHT} master br0",
        "link set br0 up",
    )  # fmt: skip
    a.namespace.configure(f"route add {b.ipv4} dev {RIGHT}")
    b.namespace.configure(f"route add {a.ipv4} dev {LEFT}")


def _add_overlay(router, b, at_router, at_b):
    """Move the last hop onto a device that is stacked on the veth."""
    for host, link_options, end in ((router, at_router, 1), (b, at_b, 2)):
        host.namespace.configure(
            f"link add over0 {link_options}",
            "link set over0 up",
            f"address add 198.18.9.{end}/24 dev over0",
        )
    b.namespace.configure("route replace 198.18.0.0/24 via 198.18.9.1")
    return "198.18.9.2"


def _route_to_overlay(a, router, b, *link_options):
    a.namespace.configure(f"route add 198.18.9.0/24 via {router.ipv4}")
    return _add_overlay(router, b, *link_options)


def _set_up_vlan(a, router, b, stack):
    return _route_to_overlay(a, router, b, *(f"link {p} type vlan id 5" for p in (RIGHT, LEFT)))


def _set_up_vxlan(a, router, b, stack):
    ends = (b.ipv4, "198.18.1.1")
    return _route_to_overlay(
        a, router, b, *(f"type vxlan id 5 dstport 4789 remote {e}" for e in ends)
    )


def _enable_napi(a, router):
    _set_offloads(a, RIGHT, "tso", "off", "tx-udp-segmentation", "off")
    _set_offloads(router, LEFT, "gro", "on")


def _set_up_gro(a, router, b, stack):
    _enable_napi(a, router)
    _set_offloads(router, LEFT, "rx-udp-gro-forwarding", "on")
    _set_offloads(router, RIGHT, "tx-udp-segmentation", "off")
    # Long enough to expire while the reader sleeps: the kernel skips a BPF probe inside itself.
    _write_sysfs(router, f"{LEFT}/gro_flush_timeout", 20_000_000)


def _set_up_gso(a, router, b, stack):
    _set_offloads(router, RIGHT, "tx-udp-segmentation", "off")


def _set_up_rps(a, router, b, stack):
    for host in (router, b):
        _write_sysfs(host, f"{LEFT}/queues/rx-0/rps_cpus", 1)


def _set_up_threaded_napi(a, router, b, stack):
    _enable_napi(a, router)
    _write_sysfs(router, f"{LEFT}/threaded", 1)


def _set_up_another_cpu(a, router, b, stack):
    """A shaper's timer sends on the CPU that set it, for packets that both CPUs queued."""
    for host in (a, router):
        shaper = "tbf rate 20mbit burst 400 limit 100000"
        host.namespace.run(["tc", "qdisc", "add", "dev", RIGHT, "root", *shaper.split()])


CASES = {
    "veth": _keep_defaults,
    "clones": _set_up_clones,
    "nat": _set_up_nat,
    "firewall": _set_up_firewall,
    "bridge": _set_up_bridge,
    "vlan": _set_up_vlan,
    "vxlan": _set_up_vxlan,
    "gro": _set_up_gro,
    "gso": _set_up_gso,
    "fragments": _keep_defaults,
    "rps": _set_up_rps,
    "threaded-napi": _set_up_threaded_napi,
    "another-cpu": _set_up_another_cpu,
}


class _Traffic:
    def __init__(self, case, a, router, b, address, stack):
        def open_udp_socket(host):
            with host.namespace.entered():
                return stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))

        self.case, self.address = case, address
        self.source, self.sink, self.local, self.stray = map(open_udp_socket, (a, b, router, a))
        self.sink.bind((address, PORT))
        self.sink.settimeout(20)
        self.local.bind(("0.0.0.0", PORT + 1))
        self.local.setblocking(False)
        self.router = router.ipv4 if case != "bridge" else None
        self.segments = 2 if case == "gso" else 1
        self.size = 3000 if case == "fragments" else 64
        if case == "gso":
            self.source.setsockopt(socket.IPPROTO_UDP, _UDP_SEGMENT, self.size)
        with b.namespace.entered():
            server = stack.enter_context(socket.create_server((address, PORT + 2)))
        with a.namespace.entered():
            self.stream = stack.enter_context(socket.create_connection((address, PORT + 2), 20))
        self.far_end = stack.enter_context(server.accept()[0])
        self.sends, self.reads = [], []

    def send_burst(self, numbers, rng):
        for number in numbers:
            if self.case == "another-cpu":
                os.sched_setaffinity(0, {number % os.cpu_count()})
            payload = struct.pack("!I", number).ljust(self.size) * self.segments
            before = time.monotonic_ns()
            self.source.sendto(payload, (self.address, PORT))
            self.sends.append((number, before, time.monotonic_ns()))
            self._send_unrelated(rng.randrange(6))
        expected = [n for n in numbers if self.case != "firewall" or n & 7 != 5]
        for _ in expected * self.segments:
            before = time.monotonic_ns()
            (number,) = struct.unpack_from("!I", self.sink.recv(4096))
            self.reads.append((number, before, time.monotonic_ns()))

    def _send_unrelated(self, kind):
        """Packets that take the same skb addresses: forwarded, delivered on the way, and TCP."""
        if kind == 0:
            self.stray.sendto(b"x" * 64, (self.address, PORT + 3))
        elif kind == 1 and self.router:
            self.stray.sendto(b"x" * 64, (self.router, PORT + 1))
            with contextlib.suppress(BlockingIOError):
                self.local.sendto(*self.local.recvfrom(99))
        elif kind == 2:
            self.stream.send(b"x" * 64)
            self.far_end.recv(99)


def capture_cases(cases, count, logs_events=False, **options):
    """Return each case's capture, as a dictionary of arrays. `options` are of CaptureConfig.

    `sends` and `reads` have a row for each call: the number, and the clock before and after it.
    """
    config = CaptureConfig(
        sends=True,
        forwards=True,
        reads=True,
        ipv6=False,
        is_virtual=True,
        expression=f"udp dst port {PORT}",
        logs_headers=True,
        **options,
    )
    captures = {}
    cpus = os.sched_getaffinity(0)
    with open_session(config) as session:
        session.attach_probes()
        session.follow_processes(session.backend.own_pid)
        for case in cases:
            with contextlib.ExitStack() as stack:
                stack.callback(os.sched_setaffinity, 0, cpus)
                os.sched_setaffinity(0, {max(cpus)})
                with session.drain_in_background():
                    a, router, b = stack.enter_context(chain(3))
                    address = CASES[case](a, router, b, stack) or b.ipv4
                    traffic = _Traffic(case, a, router, b, address, stack)
                session.select_ports(*([Device(host.namespace.inode)] for host in (router, b)))
                session.flush()
                _take_rows(session)
                with session.record_events(logs_events * count * _MAX_EVENTS_PER_PACKET) as log:
                    capture = _capture_traffic(session, traffic, count)
                captures[case] = capture | log | {"config": session.correlator.config.copy()}
    return captures


def _take_rows(session):
    session.drain()
    return [rows.copy() for rows in session.correlator.take_rows()]


def _count_overruns(session):
    counters = session.correlator.get_counters()
    return counters["lost_events"] + counters["lost_packets"]


def _capture_traffic(session, traffic, count):
    rng, number, rows = random.Random(1), 0, []
    overrun_count = _count_overruns(session)
    while number < count:
        numbers = range(number, min(number + rng.randint(1, _MAX_BURST_SIZE), count))
        traffic.send_burst(numbers, rng)
        number = numbers.stop
        rows += _take_rows(session)
    # A driver may return on one CPU after the reader has had its packet on another.
    deadline = time.monotonic() + _IN_FLIGHT_TIMEOUT_S
    while session.correlator.count_in_flight(0, 2**63) and time.monotonic() < deadline:
        time.sleep(0.01)
        session.drain()
    session.flush()
    return {
        "rows": np.concatenate(rows + _take_rows(session)),
        "sends": np.array(traffic.sends),
        "reads": np.array(traffic.reads),
        "overrun_count": _count_overruns(session) - overrun_count,
    }
