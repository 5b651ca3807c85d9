"""Where a test or benchmark runs: this machine, with the same methods as a Guest."""

import contextlib
import os
import subprocess
from dataclasses import dataclass

from tests.support import cli


class Here:
    kernel = os.uname().release
    exact = False

    def __init__(self, folder=None):
        self.folder = folder

    def run(self, command, **options):
        shell = isinstance(command, str)
        argv = command if shell else list(map(str, command))
        return subprocess.run(argv, shell=shell, capture_output=True, text=True, **options)

    def output(self, command, **options):
        result = self.run(command, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def latprobe(self, *arguments, **options):
        return cli.latprobe(*arguments, **options)

    def report(self, command, *arguments, **options):
        return cli.report(command, *arguments, **options)

    def call(self, function, *arguments, **options):
        return function(*arguments)


@dataclass(frozen=True)
class NamedHost:
    name: str
    ipv4: str
    ipv6: str

    @property
    def path(self):
        return f"/run/netns/{self.name}"

    def address(self, ipv6):
        return self.ipv6 if ipv6 else self.ipv4


def _name_a_chain(length, prefix):
    import subprocess
    from pathlib import Path

    from latprobe.lab.network import chain

    hosts = []
    Path("/run/netns").mkdir(exist_ok=True)
    with chain(length) as made:
        for number, host in enumerate(made):
            path = Path(f"/run/netns/{prefix}{number}")
            path.touch()
            subprocess.run(["mount", "-c", "--bind", host.namespace.path, path], check=True)
            hosts.append((path.name, host.ipv4, host.ipv6))
    return hosts


@contextlib.contextmanager
def named_chain(place, length):
    """A private row of hosts, which other processes can name."""
    hosts = place.call(_name_a_chain, length, f"latprobe-test-{os.urandom(3).hex()}-")
    try:
        yield [NamedHost(*host) for host in hosts]
    finally:
        place.output(" && ".join(f"ip netns delete {name}" for name, *_ in hosts))


def p50(entry, kind="ns"):
    return entry[kind]["p50"]


def medians(document):
    """Each timed stage's median, by name."""
    return {stage["name"]: p50(stage) for stage in document["stages"] if stage["ns"]}
