"""Runs of each kind, built from seeded numbers."""

import numpy as np

from latprobe.timeline.calls import Call, Function
from latprobe.timeline.hardware import Bridge, Link, Nic
from latprobe.timeline.machine import Machine
from latprobe.timeline.registers import Read
from latprobe.timeline.run import Run
from latprobe.timeline.series import Distribution, Series
from latprobe.timeline.stacks import Stack
from latprobe.timeline.stages import Packets, Probes, Stage, Timeline
from latprobe.timeline.sweep import SweepPoint

MACHINE = Machine("6.1.0", "Test CPU", 2_500_000_000, False, 4, tuning={"smt": "off"})
MEDIANS = {"link_rx": 900, "net_rx": 400, "net_tx": 250, "link_tx": 600}


def durations(median, count, seed=0):
    spread = np.random.default_rng([seed, int(median)]).lognormal(0, 0.08, count)
    return np.round(median * spread).astype(np.float32)


def stage(name, values, **fields):
    ns, raw_ns = Series(f"{name}_ns", values, 2.0), Series(f"{name}_raw_ns", values + 100)
    return Stage(name=name, ns=ns, raw_ns=raw_ns, **fields)


def route(count=2000, seed=0, medians=MEDIANS, machine=MACHINE, **fields):
    values = {name: durations(median, count, seed) for name, median in medians.items()}
    unseen = Stage(name="dma_rx", basis="unavailable", reason="veth has no DMA")
    return Run(
        command="route",
        machine=machine,
        packets=Packets(count, count, 0, 0),
        probes=Probes(5.0, 100.0),
        stages=[unseen, *(stage(name, rows) for name, rows in values.items())],
        total=stage("total", sum(values.values())),
        start_ns=Series("start_ns", np.arange(count) * 1_000_003),
        **fields,
    )


def mmio(iface="eth0", median=800):
    reads = [
        Read(iface=iface, register=name, bar=0, offset=offset, width=4, ns=series)
        for name, offset, count in (("STATUS", 8, 1000), ("RDH", 0x2810, 300))
        for series in [Series(f"{iface}_{name}_ns", durations(median + offset % 7, count))]
    ]
    delivery = Series("delivery_ns", durations(median / 2, 1000))
    isr = [
        Stage(name="delivery", basis="modelled", reason="half a read", ns=delivery),
        Stage(name="status_read", ns=reads[0].ns),
    ]
    return Run(command="mmio", machine=MACHINE, reads=reads, isr=isr)


def sweep(per_rule=3):
    points = [
        SweepPoint(filter=name, rules=rules, ns=Series(f"{name}_{rules}_ns", values))
        for name in ("iptables", "nftables")
        for rules in (0, 32, 512)
        for values in [durations(2000 + per_rule * rules * len(name) // 8, 500)]
    ]
    return Run(command="filter", machine=MACHINE, sweep=points)


def rtt():
    stacks = [
        Stack(name="udp", sent=500, lost=0, ns=Series("udp_ns", durations(9000, 500))),
        Stack(name="metal", basis="unavailable", reason="no spare NIC"),
    ]
    return Run(command="rtt", machine=MACHINE, stacks=stacks)


def watch():
    kept = Distribution(np.array([100.0, 200.0, 7e7]), np.array([900, 99, 1]))
    stages = [Stage(name="driver", ns=Series("rx_driver_ns", kept))]
    return Run(command="watch", machine=MACHINE, timelines=[Timeline(name="rx", stages=stages)])


def traced(name="ip_rcv"):
    inner = Call(name="fib_lookup", calls=2, total_ns=300.0)
    return Run(
        command="report",
        machine=Machine(),
        events=6,
        functions=[
            Function(name=name, calls=1, total_ns=1000, self_ns=700),
            Function(name="fib_lookup", calls=2, total_ns=300.0, self_ns=300.0),
        ],
        tree=[Call(name=name, total_ns=1000.0, children=[inner, Call(name="unfinished")])],
    )


def topo(width=1):
    link = Link(speed_gts=8.0, width=width, max_speed_gts=8.0, max_width=4, downgraded=width < 4)
    bridges = [Bridge(bdf="0000:00:1c.0", pcie_type="Root Port", link=link)]
    nics = [
        Nic(bdf=bdf, iface=iface, path=["0000:00:1c.0"], bridges=bridges, link=link, numa_node=0)
        for bdf, iface in (("0000:03:00.0", "eth0"), ("0000:03:00.1", "eth1"))
    ]
    return Run(command="topo", machine=MACHINE, nics=nics)


KINDS = [route, mmio, sweep, rtt, watch, traced, topo]
