"""The host's end of the relay, with a socket standing in for the guest."""

import select
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

# interrupt_main leaves the signal pending and wakes no call, as one that comes just too early does.
HOST = """
import _thread, signal, socket, sys, threading, time
from latprobe.lab.guest import streams

control, stdin, cue = (socket.socket(fileno=int(number)) for number in sys.argv[1:])

def interrupt_on_cue():
    while cue.recv(1):
        time.sleep(0.05)
        _thread.interrupt_main()

threading.Thread(target=interrupt_on_cue, daemon=True).start()
code = streams.relay(control, stdin)
sys.exit(99 if code is None else code)
"""


def frame(kind, data):
    return struct.pack("<HH", kind, len(data)) + data


@contextmanager
def relaying():
    ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
    numbers = [end.fileno() for end in theirs]
    argv = [sys.executable, "-c", HOST, *map(str, numbers)]
    with subprocess.Popen(
        argv, pass_fds=numbers, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as host:
        try:
            yield host, ours[0], ours[2]
        finally:
            host.kill()
            for end in (*ours, *theirs):
                end.close()


@pytest.mark.parametrize("sent", [0, 2, 5], ids=["idle", "in a header", "in the data"])
def test_a_ctrl_c_just_before_the_wait_reaches_a_silent_command(sent):
    last = frame(1, b"stopping")
    with relaying() as (host, guest, cue):
        guest.sendall(frame(1, b"ready") + last[:sent])
        assert host.stdout.read(5) == b"ready"
        cue.send(b"!")
        assert select.select([guest], [], [], 20)[0]
        assert guest.recv(9) == b"\3"
        guest.sendall(last[sent:] + frame(3, bytes([9])))
        assert (host.stdout.read(), host.wait()) == (b"stopping", 9)


def test_a_guest_that_ends_within_a_frame_has_no_exit_code():
    with relaying() as (host, guest, _):
        guest.sendall(frame(1, b"whole") + frame(3, bytes([7]))[:-1])
        guest.close()
        assert (host.stdout.read(), host.wait()) == (b"whole", 99)
