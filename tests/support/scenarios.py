"""Programs whose packets latprobe must account for. Each prints its own timing, in ns, as JSON.

    python scenarios.py NAME SENDER_NETNS RECEIVER_NETNS ADDRESS

Every message carries the time of its send, so its latency is known without latprobe.
"""

import ctypes
import json
import os
import socket
import struct
import sys
import threading
import time

PORT = 4000
GROUP = "239.1.2.3"
MESSAGE = struct.Struct("q56x")
SO_SNDBUFFORCE, SO_RCVBUFFORCE, UDP_SEGMENT = 32, 33, 103

name, sender_netns, receiver_netns, address = sys.argv[1:]


def open_socket(netns, kind):
    with open(netns) as namespace:  # noqa: PTH123
        os.setns(namespace)
    endpoint = socket.socket(type=kind)
    for option in (SO_SNDBUFFORCE, SO_RCVBUFFORCE):
        endpoint.setsockopt(socket.SOL_SOCKET, option, 1 << 23)
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 30, 0))
    return endpoint


def connect_pair(kind=socket.SOCK_DGRAM, has_nagle=False):
    sink, source = open_socket(receiver_netns, kind), open_socket(sender_netns, kind)
    sink.bind((address, PORT))
    if kind == socket.SOCK_DGRAM:
        source.connect((address, PORT))
        return source, sink
    sink.listen()
    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not has_nagle)
    source.connect((address, PORT))
    return source, sink.accept()[0]


def send_messages(source, count, gap_s=0.0, flags=0):
    for _ in range(count):
        source.send(MESSAGE.pack(time.monotonic_ns()), flags)
        if gap_s:
            time.sleep(gap_s)


def receive_messages(sink, count):
    latencies_ns = []
    for _ in range(count):
        (sent_ns,) = MESSAGE.unpack(sink.recv(MESSAGE.size, socket.MSG_WAITALL))
        latencies_ns.append(time.monotonic_ns() - sent_ns)
    return latencies_ns


def exchange_messages(source, sink, count, gap_s=0.0):
    sender = threading.Thread(target=send_messages, args=(source, count, gap_s))
    sender.start()
    return receive_messages(sink, count)


def send_burst():
    return exchange_messages(*connect_pair(), 100)


def send_paced_datagrams():
    return exchange_messages(*connect_pair(), 30, 0.01)


def send_among_others():
    source, sink = connect_pair()
    for _ in range(20):
        for _ in range(20):
            source.sendto(b"other", (address, PORT + 1))
        send_messages(source, 1)
    return receive_messages(sink, 20)


def stall_tcp_reader():
    source, sink = connect_pair(socket.SOCK_STREAM)
    send_messages(source, 100, 0.002, socket.MSG_EOR)  # so that each has its own segment
    time.sleep(0.5)
    return receive_messages(sink, 100)


def stall_udp_reader():
    source, sink = connect_pair()
    latencies_ns = []
    for stall_s in (0, 0, 0.3) * 10:
        send_messages(source, 2)
        time.sleep(stall_s)
        latencies_ns += receive_messages(sink, 2)
    return latencies_ns


def send_tcp_stream():
    source, sink = connect_pair(socket.SOCK_STREAM)
    return exchange_messages(source, sink, 20, 0.005)


def hold_sends(option):
    """The socket option holds a burst of sends back until a timer of the kernel fires."""
    source, sink = connect_pair(socket.SOCK_STREAM, has_nagle=True)
    source.setsockopt(socket.IPPROTO_TCP, option, option == socket.TCP_CORK)
    latencies_ns = []
    for _ in range(5):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        send_messages(source, 4)
        latencies_ns += receive_messages(sink, 4)
    return latencies_ns


def hold_sends_by_nagle():
    return hold_sends(socket.TCP_NODELAY)


def hold_sends_by_cork():
    return hold_sends(socket.TCP_CORK)


def read_multicast_twice():
    source = open_socket(sender_netns, socket.SOCK_DGRAM)
    source.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"right0")
    source.connect((GROUP, PORT))
    sinks = [open_socket(receiver_netns, socket.SOCK_DGRAM) for _ in range(2)]
    for sink in sinks:
        membership = socket.inet_aton(GROUP) + socket.inet_aton(address)
        sink.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        sink.bind((GROUP, PORT))
    send_messages(source, 30)
    time.sleep(0.3)
    latencies_ns = receive_messages(sinks[0], 30)
    time.sleep(0.9)
    return latencies_ns + receive_messages(sinks[1], 30)


def use_batched_calls():
    source, sink = connect_pair()
    libc, count = ctypes.CDLL(None), 100
    buffer = ctypes.create_string_buffer(MESSAGE.size)
    vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(buffer), MESSAGE.size))
    header = struct.pack("PIPNPNi4xI4x", 0, 0, ctypes.addressof(vector), 1, 0, 0, 0, 0)
    headers = ctypes.create_string_buffer(header * count)
    latencies_ns = []
    for _ in range(3):
        sent_ns = time.monotonic_ns()
        assert libc.sendmmsg(source.fileno(), headers, count, 0) == count
        assert libc.recvmmsg(sink.fileno(), headers, count, 0, None) == count
        latencies_ns += [time.monotonic_ns() - sent_ns] * count
    return latencies_ns


def send_udp_segments():
    source, sink = connect_pair()
    source.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, MESSAGE.size)
    for _ in range(5):
        source.send(MESSAGE.pack(time.monotonic_ns()) * 10)
    time.sleep(0.5)
    return receive_messages(sink, 50)


def send_fragments():
    source, sink = connect_pair()
    for _ in range(20):
        source.send(MESSAGE.pack(time.monotonic_ns()).ljust(4000))
    time.sleep(0.5)
    return receive_messages(sink, 20)


print("latencies", json.dumps(globals()[name]()), file=sys.stderr)
