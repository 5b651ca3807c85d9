"""Builds event logs by hand. module/events.h lists the fields of each event type."""

import struct

import numpy as np

from latprobe.tracer.capture.layouts import get_dtype
from tests.support.identity import get_statuses, get_times
from tests.tracer.correlator.logs import EVENT_FLAGS, EVENT_TYPES, replay_events

NETNS, IFINDEX, SOCKET, TID, PORT = 9, 2, 5, 77, 7000
TCP_HEADER_BYTES = 40  # with IPv4's
_EVENT_INTERVAL_NS = 100
_HEADER_PART_BYTES = 28


def build_ip_header(protocol, transport, payload_bytes):
    length = 20 + len(transport) + payload_bytes
    return struct.pack("!BxH5xB2xII", 0x45, length, protocol, 1, 2) + transport


def build_udp_header(payload_bytes=100):
    return build_ip_header(17, struct.pack("!HHH2x", 1, PORT, 8 + payload_bytes), payload_bytes)


def build_tcp_header(sequence, payload_bytes):
    transport = struct.pack("!HHI4xB7x", 1, PORT, sequence % 2**32, 5 << 4)
    return build_ip_header(6, transport, payload_bytes)


class LogBuilder:
    """Each method that adds an event returns its time. `config` is of struct correlator_config."""

    def __init__(self, **config):
        self.now_ns = 10**9
        self._config = {"selects_all": True, "port_rule_count": 1} | config  # any device is port 0
        self._events, self._cpus = [], []

    def add_event(self, name, key=0, a=0, b=0, c=0, flags=(), cpu=0, header=None):
        if header:
            flags = [*flags, "HEADER"]
            self._add_header(header, cpu)
        self.now_ns += _EVENT_INTERVAL_NS
        fields = {"time": self.now_ns, "key": key, "a": a, "b": b % 2**32, "c": c % 2**32}
        event = self._append_event(name, sum(EVENT_FLAGS[flag] for flag in flags), cpu)
        for field, value in fields.items():
            event[field] = value
        return self.now_ns

    def receive_skb(self, skb, header, cpu=0):
        length = int.from_bytes(header[2:4])
        return self.add_event("RECEIVED", skb, IFINDEX, NETNS, length, ["SELECTED"], cpu, header)

    def add_read_call(self, name, key=0, sequence=0, cpu=1):
        """Add a whole receive call around the event `name`. Return the time of its exit."""
        self.add_event("RECEIVE_ENTRY", a=TID, cpu=cpu)
        self.add_event(name, key, SOCKET, sequence, TID, ["SELECTED"], cpu)
        return self.add_event("CALL_EXIT", a=TID, b=1, cpu=cpu)

    def replay(self, *points):
        """Return the status of each row, and its times at `points`, in the order of those times."""
        rows, _ = replay_events(self._config, np.concatenate(self._events), self._cpus)
        times = [tuple(get_times(row).get(point, 0) for point in points) for row in rows]
        return [(status, *ns) for ns, status in sorted(zip(times, get_statuses(rows), strict=True))]

    def _add_header(self, header, cpu):
        for index, name in enumerate(("HEADER_START", "HEADER_END")):
            part = header[index * _HEADER_PART_BYTES :][:_HEADER_PART_BYTES]
            self._append_event(name, len(header), cpu).view(np.uint8)[: len(part)] = list(part)

    def _append_event(self, name, flags, cpu):
        event = np.zeros(1, get_dtype("event"))
        event["type"], event["flags"] = EVENT_TYPES[name], flags
        self._events.append(event)
        self._cpus.append(cpu)
        return event
