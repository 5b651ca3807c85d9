"""Expressions as the kernel runs them, against libpcap's own interpreter."""

import ctypes
import random
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from latprobe.host.errors import UsageError
from latprobe.tracer.expression import HEADER_BYTES, with_expression
from latprobe.tracer.libbpf import BpfObject, libbpf

SOURCE = """
#include <linux/bpf.h>
#include "tracer/bpf/expression.h"

struct packet { __u32 available, length; __u8 header[HEADER_BYTES]; };
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct packet);
} packets SEC(".maps");

SEC("raw_tp") int match(void *context)
{
	__u32 key = 0;
	struct packet *packet = bpf_map_lookup_elem(&packets, &key);

	return packet ? expression_matches(packet->header, packet->available, packet->length) : 2;
}
"""
PORTS = [53, 80, 443, 5000, 5001, 0x3500, 65535]
HOSTS4 = ["10.0.0.1", "10.0.0.2", "1.0.0.10", "10.1.2.3", "192.168.1.200", "224.0.0.251"]
HOSTS6 = ["fd00::1", "fd00::2", "fd00:1::1", "ff02::1", "2001:db8::ffff:1"]
EXPRESSIONS = [
    "ip",
    "ip6",
    "udp port 53",
    "not port 80",
    "tcp dst port 443 or udp src port 65535",
    "portrange 80-5000",
    "host 10.0.0.1",
    "src 192.168.1.200 and not dst 10.0.0.2",
    "net 10.0.0.0/16",
    "ip multicast or ip6 multicast",
    "ip6 host fd00::1",
    "dst net fd00::/32 and udp",
    "icmp or icmp6",
    "icmp[icmptype] < 100",
    "tcp[tcpflags] & (tcp-syn|tcp-ack) == tcp-syn",
    "tcp[12:2] & 0x0102 != 0",
    "tcp port 80 and (ip[2:2] - ((ip[0]&0xf)<<2) - ((tcp[12]&0xf0)>>2)) > 100",
    "tcp[((tcp[12] & 0xf0) >> 2):4] > 0x80000000",
    "ip[6:2] & 0x3fff != 0",
    "ip6[6] == 44",
    "greater 300",
    "len - ip[8] <= 200",
    "ip[4] / (ip[5] & 3) > 60",
    "ip[4:2] % (ip[8] & 7) == 1",
    "ip[12:4] << (ip[8] & 63) == 0",
    "ip[16:4] >> (ip[8] & 63) == 0",
    "-ip[8] & 4 == 0",
    "(ip[4] ^ ip[5]) * 3 >= (ip[8] | 1)",
    "ip[ip[8]] > 127",
    "ip[ip[4:2] * 0x10001 | 0xffffffc0] >= 0 or ip6",
    "ip[124:4] > 0x7fffffff",
    "udp[107] > 100",
    "udp[0:2] == 53 or udp[0:2] > 5000",
    "udp[0:2] == 0x10035 or udp[2:2] == 53",
    " or ".join(f"port {port}" for port in range(4980, 5020)),
    " or ".join(f"host 10.0.0.{host}" for host in range(2, 100)),
]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expression")
    (folder / "match.bpf.c").write_text(SOURCE)
    rule = f"--eval={folder}/match.bpf.o: {folder}/match.bpf.c"
    command = ["make", "-s", "-f", "native.mk", f"OUT={folder}", rule, f"{folder}/match.bpf.o"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return (folder / "match.bpf.o").read_bytes()


def random_packet(rng):
    """The bytes that were copied, and the packet's whole length."""
    protocol = rng.choice([1, 6, 6, 17, 17, 44, 58, 132])
    if rng.random() < 0.65:
        words = rng.choice([5, 5, 5, 6, 15, 0])
        ip = bytearray(rng.randbytes(max(words, 5) * 4))
        ip[0], ip[9] = 0x40 | words, protocol
        struct.pack_into(">H", ip, 2, rng.randrange(40, 300))
        struct.pack_into(">H", ip, 6, rng.choice([0, 0, 0x4000, 0x4000, 0x2000, 185, 0x1F00]))
        ip[12:20] = b"".join(map(socket.inet_aton, rng.choices(HOSTS4, k=2)))
    else:
        ip = bytearray(rng.randbytes(8))
        ip[0], ip[6] = 0x60, protocol
        ip += b"".join(socket.inet_pton(socket.AF_INET6, h) for h in rng.choices(HOSTS6, k=2))
    whole = bytes(ip) + struct.pack(">HH", *rng.choices(PORTS, k=2)) + rng.randbytes(HEADER_BYTES)
    available = rng.choice([HEADER_BYTES, HEADER_BYTES, rng.randrange(48), rng.randrange(129)])
    return whole[:HEADER_BYTES], available, available + rng.randrange(400)


def random_expression(rng, depth=3):
    if depth and rng.random() < 0.8:
        left, right = (random_expression(rng, depth - 1) for _ in range(2))
        return f"{rng.choice(['', 'not '])}({left} {rng.choice(['and', 'or'])} {right})"

    def field():
        protocol = rng.choice(["ip", "ip", "ip6", "tcp", "udp"])
        return f"{protocol}[{rng.choice([0, 2, 2, 6, 12, 40])}:{rng.choice([1, 2, 2, 4])}]"

    side, test = rng.choice(["", "src", "dst"]), rng.choice(["==", "==", "!=", ">", "<="])
    return rng.choice(
        [
            f"{side} port {rng.choice(PORTS)}",
            f"{side} host {rng.choice(HOSTS4 + HOSTS6)}",
            f"{field()} {test} {rng.choice(PORTS)}",
            f"{field()} & {rng.choice(PORTS)} != 0",
            f"{field()} {rng.choice([*'+-*/%&|^', '<<', '>>'])} {field()} {test} {field()}",
            rng.choice(EXPRESSIONS[:-2]),
        ]
    )


_rng = random.Random(1)
PACKETS = [random_packet(_rng) for _ in range(1000)]


def libpcap_verdicts(expression, packets):
    pcap = ctypes.CDLL("libpcap.so.0.8")
    pcap.pcap_open_dead.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(pcap.pcap_open_dead(pcap.pcap_datalink_name_to_val(b"RAW"), 65535))
    program = ctypes.create_string_buffer(16)
    failed = pcap.pcap_compile(handle, program, expression.encode(), 1, -1)
    pcap.pcap_close(handle)
    if failed:
        return None
    return [
        int(pcap.pcap_offline_filter(program, struct.pack("llII", 0, 0, *lengths), header) != 0)
        for header, *lengths in packets
    ]


def kernel_verdicts(images, packets):
    import struct

    from latprobe.tracer.libbpf import BpfObject

    verdicts = []
    for image in images:
        with BpfObject(image) as loaded:
            loaded.load()
            verdicts.append([])
            with loaded.memory("packets") as memory:
                for header, *lengths in packets:
                    memory[:] = struct.pack("II", *lengths) + header
                    verdicts[-1].append(loaded.programs["match"].run())
    return verdicts


def instructions_kept(image):
    """The size of the program that the verifier hands to the JIT."""
    with BpfObject(image) as loaded:
        loaded.load()
        info, size = (ctypes.c_uint * 6)(), ctypes.c_uint(24)
        fd = loaded.programs["match"].fd
        assert libbpf().bpf_obj_get_info_by_fd(fd, info, ctypes.byref(size)) == 0
        return info[5] // 8


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[:40])
def test_agrees_with_libpcap(image, expression):
    expected = libpcap_verdicts(expression, PACKETS)
    assert set(expected) == {0, 1}
    assert kernel_verdicts([with_expression(image, expression)], PACKETS) == [expected]


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.stress)])
def test_random_expressions_agree_with_libpcap(image, count):
    rng, packets, compared = random.Random(2), PACKETS[:300], 0
    for expression in (random_expression(rng) for _ in range(count)):
        if expected := libpcap_verdicts(expression, packets):
            patched = with_expression(image, expression)
            assert kernel_verdicts([patched], packets) == [expected], expression
            compared += 1
    assert compared > count * 0.7


def test_guest_kernels_agree_with_libpcap(guest, image):
    rng, packets = random.Random(3), PACKETS[:25]
    candidates = EXPRESSIONS + [random_expression(rng) for _ in range(15)]
    expected = {e: verdicts for e in candidates if (verdicts := libpcap_verdicts(e, packets))}
    images = [image, *(with_expression(image, expression) for expression in expected)]
    assert guest.call(kernel_verdicts, images, packets) == [[1] * 25, *expected.values()]


def test_no_expression_matches_everything(image):
    assert kernel_verdicts([image, with_expression(image, "")], PACKETS) == [[1] * 1000] * 2


def test_unused_room_is_deleted(image):
    bare = instructions_kept(image)
    assert bare < 40
    assert instructions_kept(with_expression(image, "ip src 10.0.0.1")) - bare <= 10


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("tcp and and", "syntax error"),
        ("port 70000", "70000"),
        ("ether host 02:00:00:00:00:01", "ethernet addresses"),
        ("ether[0] & 1 != 0", "link-layer"),
        ("vlan 5", "VLAN"),
        ("arp", "rejects all"),
        ("ip[125:4] == 1", "byte 129"),
        ("udp[108] == 1", "byte 129"),
        ("ip6 protochain 6", "protochain"),
        (" or ".join(f"host fd00:{n}::{n}" for n in range(100)), "room for"),
        ("ip or " * 2000 + "ip", "characters"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_name_the_cause(image, expression, words):
    with pytest.raises(UsageError, match=words):
        with_expression(image, expression)
