"""Names of interfaces and tasks reach a report as text, never as markup or terminal escapes."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.support.cli import LATPROBE, assert_refused, latprobe
from tests.support.places import Here, named_chain

ESCAPE = "\x1b[41m"  # a red background, which no report uses
PORT, TASK = f"[bold]{ESCAPE}", f"[blink]{ESCAPE}"

# Sends to its child, and then keeps the child from their one CPU.
HOG = f"""#!{sys.executable}
import os, socket, sys, time
os.sched_setaffinity(0, [0])
reader = socket.socket(type=socket.SOCK_DGRAM)
reader.bind(("127.0.0.1", 0))
if os.fork() == 0:
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    while reader.recv(1) == b"+":
        pass
    os._exit(0)
for payload in [b"+"] * 30 + [b"."]:
    time.sleep(0.0005)
    reader.sendto(payload, reader.getsockname())
    sum(range(20_000))
os.wait()
sys.exit(7)
"""


@pytest.fixture(scope="module")
def hosts():
    """The middle one's first port has the name."""
    with named_chain(Here(), 3) as (near, router, far):
        rename = f"link set left0 down\nlink set left0 name {PORT}\nlink set {PORT} up\n"
        Here().output(["ip", "-netns", router.name, "-batch", "-"], input=rename)
        yield near, router, far


@pytest.fixture
def hog(tmp_path):
    (tmp_path / TASK).write_text(HOG)
    (tmp_path / TASK).chmod(0o755)
    return tmp_path / TASK


def assert_shown_as_text(output, name, after=""):
    assert "Traceback" not in output
    assert ESCAPE not in output
    assert name.replace("\x1b", r"\x1b") + after in " ".join(output.split())


def test_route_names_a_port(hosts):
    near, router, far = hosts
    ends = ["--netns", router.name, "--from", near.name, "--to", far.ipv4]
    result = latprobe("route", "--ping", "-n", 20, "--in", PORT, "--out", "lo", *ends)
    assert_shown_as_text(result.stderr, PORT)


def test_tx_names_its_command(hosts, hog):
    result = latprobe("tx", "--netns", hosts[0].name, "--", hog)
    assert_shown_as_text(result.stdout, TASK, " ended with status 7")


def test_rx_names_the_task_that_held_the_cpu(hosts, hog):
    result = latprobe("rx", "--netns", hosts[0].name, "--slowest", 30, "--", hog)
    assert_shown_as_text(result.stdout, TASK, " held the CPU")


def test_watch_names_its_interface_on_a_terminal(hosts):
    ours, theirs = os.openpty()
    argv = [LATPROBE, "watch", PORT, "--netns", hosts[1].name, "--duration", "0.2"]
    environment = os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=environment) as watch:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
        os.close(ours)
    assert watch.returncode == 0
    assert_shown_as_text(shown.decode(), PORT)


def test_a_name_that_is_not_utf8_does_not_hide_the_others(hosts):
    ip = ["ip", "-netns", hosts[2].name, "link"]
    Here().output([*ip, "add", "caf\udce9", "type", "veth", "peer", "other0"])
    assert_refused(latprobe("watch", "other0", "--netns", hosts[2].name), 3, "other0 is down")
