"""Ethernet frames, written from the RFCs with nothing of the stack under test."""

import socket
import struct
from dataclasses import dataclass

ICMP, UDP = 1, 17
ECHO_REQUEST, ECHO_REPLY = 8, 0


def checksum(data):
    words = struct.unpack(f"!{(len(data) + 1) // 2}H", data + b"\0" * (len(data) % 2))
    return struct.pack("!H", 0xFFFF - (sum(words) % 0xFFFF or (0xFFFF if any(words) else 0)))


def flipped(frame, at):
    return frame[:at] + bytes([frame[at] ^ 0x10]) + frame[at + 1 :]


@dataclass(frozen=True)
class Wire:
    """Makes the frames that one host sends to another."""

    mac: bytes
    ip: str
    to_mac: bytes
    to_ip: str

    def reversed(self):
        return Wire(self.to_mac, self.to_ip, self.mac, self.ip)

    @property
    def addresses(self):
        return socket.inet_aton(self.ip) + socket.inet_aton(self.to_ip)

    def arp(self, operation):
        asks = operation == 1
        body = struct.pack("!HHBBH", 1, 0x800, 6, 4, operation) + self.mac + self.addresses[:4]
        body += (bytes(6) if asks else self.to_mac) + self.addresses[4:]
        return (b"\xff" * 6 if asks else self.to_mac) + self.mac + b"\x08\x06" + body

    def ipv4(self, protocol, body, fragment=0x4000, options=b""):
        size = 20 + len(options)
        start = struct.pack(
            "!BBHHHBB", 0x40 + size // 4, 0, size + len(body), 0, fragment, 64, protocol
        )
        rest = self.addresses + options
        return self.to_mac + self.mac + b"\x08\x00" + start + checksum(start + rest) + rest + body

    def echo(self, payload, kind=ECHO_REQUEST, **header):
        start, rest = bytes([kind, 0]), struct.pack("!HH", 0x1234, 7) + payload
        return self.ipv4(ICMP, start + checksum(start + rest) + rest, **header)

    def udp(self, source, port, payload, check=None):
        start = struct.pack("!HHH", source, port, 8 + len(payload))
        pseudo = self.addresses + struct.pack("!HH", UDP, 8 + len(payload))
        if check is None:
            check = checksum(pseudo + start + payload).replace(b"\0\0", b"\xff\xff")
        return self.ipv4(UDP, start + check + payload)

    def faulty(self, port):
        """Frames for each reason to drop one, that any cable will carry."""
        ping, datagram = self.echo(bytes(100)), self.udp(5000, port, bytes(100))
        return {
            "short": [ping[:-1], datagram[:70], self.ipv4(ICMP, b"\x08\0\xf7\xff")],
            "oversized": [self.echo(bytes(1473)), self.udp(5000, port, bytes(2900))],
            "bad checksum": [flipped(f, at) for f in (ping, datagram) for at in (24, 80)],
        }
