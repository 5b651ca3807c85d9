from rich.console import Console

from latprobe.cli.views.registers import render
from latprobe.timeline.machine import Machine
from latprobe.timeline.registers import Device, Read
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series


def shown(command, idle_ns=2200, **device):
    place = {"iface": "enp129s0f1np1", "register": "STATUS", "bar": 0, "offset": 8, "width": 4}
    facts = {"driver": "ixgbe", "interrupt_mode": "MSI", "reads_per_interrupt": 2} | device
    run = Run(
        command=command,
        machine=Machine(tsc_hz=2_000_000_000),
        reads=[
            Read(**place, pattern=pattern, ns=Series.of(pattern, [ns] * 9))
            for pattern, ns in (("back-to-back", 2200), ("after-idle", idle_ns))
        ],
        devices=[Device(iface=place["iface"], reads_per_transmit=0, read_ns=2200, **facts)],
    )
    console = Console(width=80)
    with console.capture() as capture:
        for part in render(run):
            console.print(part)
    return capture.get()


def words(text):
    return " ".join(text.split())


def test_route_gets_a_line_for_each_nic():
    lines = shown("route", tested_on="a model").strip().splitlines()
    assert len(lines) == 3
    assert lines[2].split()[:4] == ["enp129s0f1np1", "ixgbe", "MSI", "2,200"]


def test_an_untested_family_says_so():
    assert "ixgbe is untested" in shown("route")
    assert "ixgbe is untested" in shown("mmio")
    assert "untested" not in shown("mmio", tested_on="a model")


def test_the_drivers_own_reads_are_costed_or_unknown():
    assert "2 reads (an estimated 4,400 ns)" in words(shown("mmio"))
    assert "is not known" in words(shown("mmio", reads_per_interrupt=None))


def test_waking_is_reported_only_where_it_shows():
    assert "takes 30,000 ns more" in words(shown("mmio", idle_ns=32_200))
    assert "takes no longer" in words(shown("mmio"))
