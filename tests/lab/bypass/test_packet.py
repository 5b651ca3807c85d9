"""The packet stack by itself, under AddressSanitizer."""

import random
import struct
import subprocess
from copy import replace
from pathlib import Path

import pytest

from latprobe.lab.bypass.endpoint import DROP_REASONS
from tests.lab.bypass.frames import ECHO_REPLY, ICMP, UDP, Wire

ROOT = Path(__file__).parents[3]
PORT = 7470
IN = Wire(b"\2\0\0\0\0\2", "192.0.2.2", b"\2\0\0\0\0\1", "192.0.2.1")
OUT = IN.reversed()


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    program = tmp_path_factory.mktemp("harness") / "harness"
    sources = ["tests/lab/bypass/harness.c", "lab/bypass/packet.c", "lab/bypass/endpoint.c"]
    flags = ["-O1", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", "-I.", *flags, "-o", program, *sources], cwd=ROOT, check=True)

    def run(frames):
        stream = b"".join(struct.pack("H", len(frame)) + frame for frame in frames)
        result = subprocess.run([program], input=stream, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        replies, at = [], 0
        while at < len(result.stdout):
            start, at = at + 2, at + 2 + struct.unpack_from("H", result.stdout, at)[0]
            replies.append(result.stdout[start:at])
        counts = zip(DROP_REASONS, map(int, result.stderr.split()), strict=True)
        return replies, {reason: count for reason, count in counts if count}

    return run


def padded(frame):
    return frame.ljust(60, b"\0")


def test_answers_every_payload_size(serve):
    payloads = [random.Random(size).randbytes(size) for size in range(1473)]
    requests = [f for p in payloads for f in (IN.echo(p), IN.udp(5000, PORT, p))]
    expected = [f for p in payloads for f in (OUT.echo(p, ECHO_REPLY), OUT.udp(PORT, 5000, p))]
    assert serve(map(padded, requests)) == ([*map(padded, expected)], {})


def test_answers_arp_ip_options_and_udp_with_no_checksum(serve):
    requests = [IN.arp(1), IN.echo(b"x", options=b"\1" * 8), IN.udp(5000, PORT, b"y", b"\0\0")]
    expected = [OUT.arp(2), OUT.echo(b"x", ECHO_REPLY), OUT.udp(PORT, 5000, b"y")]
    assert serve(requests) == ([*map(padded, expected)], {})


def test_a_udp_checksum_of_zero_is_sent_as_all_ones(serve):
    cancelling = OUT.udp(PORT, 5000, b"\0\0")[40:42]
    (reply,), _ = serve([IN.udp(5000, PORT, cancelling)])
    assert reply[40:42] == b"\xff\xff"


DROPPED = IN.faulty(PORT) | {
    "fragment": [IN.echo(b"", fragment=0x2000), IN.echo(b"", fragment=1)],
    "malformed": [
        replace(IN, ip="224.0.0.1").echo(b""),
        replace(IN, mac=b"\xff" * 6).echo(b""),
        IN.ipv4(UDP, struct.pack("!HHHH", 5000, PORT, 7, 0)),
    ],
    "not for us": [
        replace(IN, to_ip="192.0.2.3").echo(b""),
        replace(IN, to_ip="192.0.2.3").arp(1),
        replace(IN, to_mac=b"\2" * 6).echo(b""),
        IN.echo(b"", ECHO_REPLY),
        IN.udp(5000, PORT + 1, b""),
        IN.udp(PORT, PORT, b"from another echo service"),
        IN.udp(19, PORT, b"from chargen"),
    ],
}


@pytest.mark.parametrize("reason", DROPPED)
def test_drops_and_counts(serve, reason):
    assert serve(DROPPED[reason]) == ([], {reason: len(DROPPED[reason])})


def test_a_frame_cut_anywhere_is_short(serve):
    whole = [IN.arp(1), IN.echo(bytes(40), options=bytes(40)), IN.udp(5000, PORT, bytes(40))]
    cut = [frame[:length] for frame in whole for length in range(len(frame))]
    assert serve(cut) == ([], {"short": len(cut)})


def test_every_mangled_frame_is_answered_or_counted(serve):
    chance = random.Random(7)
    frames = []
    for _ in range(20_000):
        # Mangled inside a sound IP header too, or its checksum would hide the deeper parsers.
        inner = bytearray(chance.choice([IN.echo(bytes(30)), IN.udp(5000, PORT, bytes(30))])[34:])
        inner[chance.randrange(8)] = chance.randrange(256)
        frame = bytearray(IN.ipv4(chance.choice([ICMP, UDP]), inner[: chance.randrange(60)]))
        if chance.random() < 0.5:
            frame[chance.randrange(12, 34)] = chance.randrange(256)
        frames.append(bytes(frame))
    replies, drops = serve(frames)
    assert len(replies) + sum(drops.values()) == len(frames)
    assert {"short", "bad checksum", "malformed", "not for us"} <= set(drops)
