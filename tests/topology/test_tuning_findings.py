"""NUMA and idle states, which the guest lacks, on a sysfs made of files."""

import struct

import pytest

from latprobe.timeline.hardware import Nic
from latprobe.topology import sysfs
from latprobe.topology.interrupts import interrupts
from latprobe.topology.tuning_findings import tuning_findings

BDF = "0000:83:00.0"
DEVICE = f"sys/bus/pci/devices/{BDF}"
CPU = "sys/devices/system/cpu/cpu4"
LOCAL = {
    f"{DEVICE}/local_cpulist": "4-7,12",
    **{f"{DEVICE}/msi_irqs/{irq}": "msix" for irq in (40, 41, 42)},
    **{f"sys/kernel/irq/{irq}/actions": f"queue-{irq}" for irq in (40, 41)},
    **{f"proc/irq/{irq}/effective_affinity_list": "4" for irq in (40, 41)},
    **{f"proc/irq/{irq}/smp_affinity_list": "0-15" for irq in (40, 41, 42)},
    f"{CPU}/cpuidle/state1/latency": "10",
}
DEEP = {f"{CPU}/cpuidle/state2/latency": "133", f"{CPU}/cpuidle/state2/name": "C6"}


@pytest.fixture
def findings(tmp_path, monkeypatch):
    def with_files(files, probe_cpu=None):
        for name, text in (LOCAL | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        nic = Nic(bdf=BDF, iface="absent0", numa_node=1, interrupts=interrupts(BDF))
        return tuning_findings([nic], probe_cpu)

    monkeypatch.setattr(sysfs, "ROOT", tmp_path)
    return with_files


def test_a_tuned_machine_has_none(findings):
    assert findings({}, probe_cpu=12) == []


def test_remote_interrupt_and_probe(findings):
    irq, probe = findings({"proc/irq/41/effective_affinity_list": "2"}, probe_cpu=3)
    assert "IRQ 41 goes to CPU 2" in irq.evidence
    assert "`echo 4-7,12 | sudo tee /proc/irq/41/smp_affinity_list`" in irq.fix
    assert "--cpu 12" in probe.fix


def test_deep_idle(findings):
    (found,) = findings(DEEP)
    assert "C6, which takes up to 133 us" in found.evidence
    assert "cpupower -c 4 idle-set -D 11" in found.fix


@pytest.mark.parametrize(
    "limit",
    [
        {f"{CPU}/cpuidle/state2/disable": "1"},
        {f"{CPU}/power/pm_qos_resume_latency_us": "n/a"},
        {f"{CPU}/power/pm_qos_resume_latency_us": "100"},
        {"dev/cpu_dma_latency": struct.pack("i", 1).decode()},
    ],
)
def test_a_state_that_is_ruled_out_is_no_finding(findings, limit):
    assert findings(DEEP | limit) == []


@pytest.mark.parametrize("parent", [DEVICE, f"{DEVICE}/virtio3"])
@pytest.mark.parametrize(
    ("timeout_ns", "defer_count", "expected"),
    [("20000", "1", "interrupts stay masked"), ("20000", "0", "GRO can hold"), ("0", "1", None)],
)
def test_software_coalescing(findings, parent, timeout_ns, defer_count, expected):
    settings = {"gro_flush_timeout": timeout_ns, "napi_defer_hard_irqs": defer_count}
    found = findings({f"{parent}/net/absent0/{name}": value for name, value in settings.items()})
    assert [expected in each.evidence for each in found] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("driver", "rx_usecs", "expected"),
    [("ixgbevf", 1, "adapts"), ("igbvf", 3, "adapts"), ("igbvf", 1, None), ("iavf", 3, "can wait")],
)
def test_rx_usecs_of_virtual_function_drivers(findings, monkeypatch, driver, rx_usecs, expected):
    target = "latprobe.topology.tuning_findings.read_coalescing"
    monkeypatch.setattr(target, lambda iface: (rx_usecs, False))
    found = tuning_findings([Nic(bdf=BDF, iface="absent0", driver=driver)], None)
    assert [expected in each.evidence for each in found] == ([True] if expected else [])
