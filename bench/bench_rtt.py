"""`latprobe rtt` beside sockperf on one veth pair, and `metal` beside the kernel in exact mode."""

import os
import re
import statistics
import subprocess
import time
from contextlib import contextmanager

from bench.table import print_table
from latprobe.host import programs
from latprobe.lab import network
from tests.support.cli import LATPROBE, report
from tests.support.guest import KERNELS, Guest

ROUNDS = 5
SIZE = 64
RATE = 10_000
NEAR_CPU, FAR_CPU = max(os.sched_getaffinity(0)), min(os.sched_getaffinity(0))

# A second cable with an e1000e at each end, so that both contenders drive the same model.
SECOND_CABLE = [
    f"--qemu-arg={word}"
    for end in (0, 1)
    for word in (
        *("-netdev", f"hubport,id=bench{end},hubid=7"),
        *("-device", f"pcie-root-port,id=bench-port{end},chassis={70 + end}"),
        *("-device", f"e1000e,netdev=bench{end},bus=bench-port{end},romfile="),
    )
]


@contextmanager
def running(host, argv):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with host.namespace.entered(), programs.started(argv, **quiet):
        while not programs.run(["ss", "-Hlntu"]):
            time.sleep(0.05)
        yield


def sockperf_p50(near, far, stack):
    options = ["-i", far.ipv4, *(["--tcp"] if "tcp" in stack else [])]
    options += ["--nonblocked"] if "poll" in stack else []
    client = ["-m", str(SIZE), "-t", "1", "--mps", str(RATE), "--full-rtt"]
    with running(far, ["taskset", "-c", str(FAR_CPU), "sockperf", "server", *options]):
        output = near.namespace.run(
            ["taskset", "-c", str(NEAR_CPU), "sockperf", "ping-pong", *options, *client]
        )
    return 1000 * float(re.search(r"percentile 50.000 =\s*([\d.]+)", output)[1])


def latprobe_p50(near, far, stack):
    server = [LATPROBE, "rtt", "--serve", far.ipv4, "--stack", stack, "--cpu", str(FAR_CPU)]
    load = ["--size", SIZE, "--rate", RATE, "-n", RATE, "--cpu", NEAR_CPU]
    with running(far, server), near.namespace.entered():
        return report("rtt", "--to", far.ipv4, "--stack", stack, *load)["stacks"][0]["ns"]["p50"]


def beside_sockperf():
    rows = []
    for stack in ("udp", "tcp", "udp-poll", "tcp-poll"):
        medians = {latprobe_p50: [], sockperf_p50: []}
        for _ in range(ROUNDS):
            for measure, found in medians.items():
                with network.chain(2) as (near, far):
                    found.append(measure(near, far, stack))
        ours, theirs = map(statistics.median, medians.values())
        spreads = [f"{min(found):,.0f} to {max(found):,.0f}" for found in medians.values()]
        rows.append([stack, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", *spreads])
    print(f"Median round trip in ns: {SIZE} bytes, {RATE:,} a second, {ROUNDS} rounds in turn.\n")
    headers = ["stack", "latprobe", "sockperf", "ratio", "latprobe's rounds", "sockperf's rounds"]
    print_table(headers, rows)


def turnaround(kernel):
    """`metal` pings the kernel. The cable takes no time, so the trip is the kernel's turn."""
    with Guest(kernel, exact=True, vm_args=SECOND_CABLE) as guest:
        guest.output(
            "ip netns add K && ip link set eth4 netns K && ethtool -C eth3 rx-usecs 0 &&"
            " ip netns exec K sh -c 'ethtool -C eth4 rx-usecs 0 && ip link set eth4 up &&"
            " ip address add 198.18.9.2/24 dev eth4 &&"
            " until ip link show eth4 | grep -q state.UP; do sleep 0.1; done'"
        )
        cable = ["--take", "eth3", "--address", "198.18.9.1", "--to", "198.18.9.2", "--peer", "K"]
        run = guest.report("rtt", "--stack", "metal", "--ping", "--size", 56, "-n", 500, *cable)
    metal = run["timelines"][0]["total"]["ns"]["p50"]
    # metal's part of the trip, building a request and checking a reply, is the work of one turn.
    own = run["stacks"][0]["ns"]["p50"] - metal
    return [kernel, f"{own:,.0f}", f"{metal:,.0f}", f"1/{own / metal:.1f}"]


def main():
    beside_sockperf()
    print("Instructions to turn a 56-byte ping round on an e1000e (exact mode; emulated).\n")
    print_table(["kernel", "the kernel", "metal", "share"], [turnaround(k) for k in KERNELS])
