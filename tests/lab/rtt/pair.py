"""Two machines for `rtt`'s tests: private namespaces, joined by a veth pair of four queues."""

import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from latprobe.host import programs
from latprobe.host.netns import Namespace
from tests.support.cli import LATPROBE, latprobe

NEAR, FAR = "198.18.7.1", "198.18.7.2"
NEAR6, FAR6 = "2001:2:0:7::1", "2001:2:0:7::2"


@dataclass
class Pair:
    near: Namespace
    far: Namespace

    def rtt(self, *arguments):
        with self.near.entered():
            return latprobe("rtt", *arguments)

    @contextmanager
    def started(self, *arguments, where=None):
        argv, pipe = [LATPROBE, "rtt", "--json", *map(str, arguments)], subprocess.PIPE
        with (
            (where or self.near).entered(),
            programs.started(argv, stdout=pipe, stderr=pipe, text=True) as process,
        ):
            yield process

    @contextmanager
    def serving(self, *arguments, where=None):
        with self.started("--serve", *arguments, where=where or self.far) as server:
            first = server.stderr.readline()
            assert first.startswith("serving"), first
            yield server


@pytest.fixture
def pair():
    with Namespace.create() as near, Namespace.create() as far:
        queues = "numrxqueues 4 numtxqueues 4"
        near.configure(f"link add near {queues} type veth peer far {queues} netns {far.path}")
        for namespace, name, ipv4, ipv6 in ((near, "near", NEAR, NEAR6), (far, "far", FAR, FAR6)):
            namespace.configure(
                *("link set lo up", f"link set {name} up", f"address add {ipv4}/24 dev {name}"),
                f"address add {ipv6}/64 dev {name} nodad",
            )
        yield Pair(near, far)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
