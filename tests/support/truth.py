"""Untraced timings and injected delays: where expected values come from."""

import contextlib
import shutil
import subprocess
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from latprobe.lab.guest.kernels import fetch_kernel
from tests.support.places import medians

_FIXTURES = Path(__file__).parents[1] / "fixtures"

# A function or netfilter hook that runs once in each stage that a fixture can reach.
TX_SITES = {
    "socket": "ip_route_output_flow",
    "copy": "ip_generic_getfrag",
    "headers": "ip_send_skb",
    "netfilter_local": "@output",
    "netfilter_post": "@postrouting",
    "qdisc_enqueue": "netdev_core_pick_tx",
    "qdisc_dequeue": "validate_xmit_skb",
    "driver": "veth_xmit",
}
ROUTE_SITES = {
    "link_rx": "e1000_receive_skb",
    "net_rx": "ip_forward",
    "net_tx": "@forwarded",
    "link_tx": "e100_xmit_frame",
    "dma_tx": "e100_intr",
}
RX_SITES = {
    "softirq_wait": "enqueue_to_backlog",
    "driver_poll": "process_backlog",
    "ip": "ip_route_input_noref",
    "netfilter": "@input",
    "transport": "__udp_enqueue_schedule_skb",
    "wakeup": "ttwu_do_activate",
    "copy": "skb_consume_udp",
}
DELAYED_COMMANDS = {
    "tx": (TX_SITES, ["--no-map", "--rate", 0]),
    # QEMU's e1000e repeats an interrupt after 128 us. At this rate, that is between two pings.
    "route": (ROUTE_SITES, ["--ping", "--no-map", "--no-mmio", "--rate", 1000]),
    "rx": (RX_SITES, ["--rate", 0]),
}


@dataclass(frozen=True)
class Traffic:
    protocol: str = "udp"
    size: int = 128
    rate: int = 0
    count: int = 200
    ipv6: bool = False

    def __str__(self):
        pace = f"{self.rate}/s" if self.rate else "back to back"
        return f"{self.protocol}{'6' * self.ipv6}, {self.size} B, {pace}"

    def options(self):
        """The same traffic from latprobe's own sender."""
        flags = ["--tcp"] * (self.protocol == "tcp") + ["-6"] * self.ipv6
        return ["-n", self.count, "--size", self.size, "--rate", self.rate, *flags]


def build_program(name, folder):
    program = Path(folder, name)
    source = _FIXTURES / f"{name}.c"
    flags = ["-O2", "-D_GNU_SOURCE", "-Wall", "-Werror", "-pthread"]
    subprocess.run(["gcc", *flags, "-o", program, source], check=True)
    return program


class Truth:
    """tests/fixtures/truth.c, run in `place` with no probe attached."""

    def __init__(self, place, folder):
        self._place = place
        self._program = build_program("truth", folder)

    def argv(self, mode, near, far, traffic, *more):
        path = [near.path, far.path, far.address(traffic.ipv6)]
        load = [traffic.protocol, traffic.size, traffic.rate, traffic.count]
        return [self._program, mode, *path, *load, *more]

    def call_ns(self, near, far, traffic):
        return self.timed("call", near, far, traffic)

    def router_ns(self, near, router, far, traffic):
        """How much later a packet arrives for passing the router."""
        both_ways = replace(traffic, count=2 * traffic.count)
        return self.timed("detour", near, far, both_ways, router.path, router.address(traffic.ipv6))

    def receive_ns(self, near, far, traffic):
        """From the device to a plain `recv`. It takes two runs, so only the exact guest suits."""
        return self.timed("read", near, far, traffic) - self.timed("arrival", near, far, traffic)

    def timed(self, *arguments):
        return int(self._place.output(self.argv(*arguments)))


@contextlib.contextmanager
def delays(guest, sites, folder):
    """Loads tests/fixtures/delay.c. Yields a function that sets some stages' delays, in ns."""
    folder = Path(folder, f"delay-{guest.kernel}")
    if not folder.exists():
        folder.mkdir()
        shutil.copy(_FIXTURES / "delay.c", folder)
        (folder / "Kbuild").write_text("obj-m := delay.o\nccflags-y := -Werror\n")
        headers = fetch_kernel(guest.kernel).headers
        subprocess.run(
            ["make", "-s", "-C", headers, f"M={folder}"], check=True, capture_output=True
        )

    def set_delays(in_interrupt=False, **ns):
        values = ",".join(str(ns.get(stage, 0)) for stage in sites)
        guest.output(
            f"cd /sys/module/delay/parameters && echo {values} >ns"
            f" && echo {in_interrupt:d} >in_interrupt"
        )

    guest.output(f"modprobe veth && insmod {folder}/delay.ko sites={','.join(sites.values())}")
    try:
        yield set_delays
    finally:
        guest.output("rmmod delay")


def recovered(guest, folder, command, turns):
    """Yields each stage, the delay put into it, and how much its median grew.

    A turn gives each stage 100 ns, 1 us, 100 us or nothing; four turns give each stage all four.
    """
    sites, options = DELAYED_COMMANDS[command]
    with delays(guest, sites, folder) as set_delays:
        before = medians(guest.report(command, "-n", 40, *options))
        for turn in turns:
            injected = {s: (100, 0, 1000, 100_000)[(at + turn) % 4] for at, s in enumerate(sites)}
            set_delays(**injected)
            after = medians(guest.report(command, "-n", 40, *options))
            yield from ((s, injected.get(s, 0), after[s] - before[s]) for s in before)
