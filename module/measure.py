"""The register experiment on one NIC: reads in three patterns, and the replay of an ISR."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latprobe.host.cpus import pinned
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.machine import this_machine
from latprobe.module.device import GROUP_SIZE, Bracket, Probe, Register
from latprobe.module.families import Family
from latprobe.module.loader import loaded
from latprobe.module.target import find_target
from latprobe.module.ticks import Stopwatch
from latprobe.timeline.isr import budget
from latprobe.timeline.registers import Device, Pattern, Read, overlap
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage

IDLE_GAP_US = 1000
_MOST_IDLE = 1000  # each takes a gap
_MOST_PER_CPU = 10_000

_READ_ENDS = ("the CPU issues the read", "the NIC's answer is in a CPU register")
_LOAD_ENDS = ("the CPU issues the load", "the data is in a CPU register")


@dataclass(frozen=True)
class NicTimings:
    reads: list[Read]
    isr: list[Stage]
    device: Device


def measure_nic(
    iface: str,
    count: int,
    cpu: int,
    progress: Callable[[str], None] = lambda doing: None,
    idle_gap_us: int = IDLE_GAP_US,
    each_of: Sequence[int] = (),
) -> NicTimings:
    """Times `count` reads in each pattern from `cpu`, then lone reads from `each_of` the CPUs.

    The result lists every read that reached the device. Raises UnsupportedError if this machine or
    this interface cannot be measured. After a stop request, the remaining patterns are absent.
    """
    target = find_target(iface)
    family = target.family
    with loaded(progress) as descriptor:
        probe = Probe(descriptor, target.interface)
        mode, registers = probe.describe()
        plain = registers[family.plain]
        bench = _Bench(probe, iface, progress)
        lone = bench.reads("back-to-back", plain, count, cpu)
        if lone is None:
            raise LatprobeError(f"no register read of {iface} was timed")
        idle = bench.reads("after-idle", plain, min(count, _MOST_IDLE), cpu, idle_gap_us)
        grouped = bench.reads("grouped", plain, count, cpu) if count >= GROUP_SIZE else None
        replayed, steps, warm_loads = bench.replay(family, registers, count, cpu)
        per_cpu = [bench.reads("per-cpu", plain, min(count, _MOST_PER_CPU), n) for n in each_of]

    isr, total = budget(iface, steps) if steps else ([], None)
    device = Device(
        iface=iface,
        driver=target.driver,
        tested_on=family.tested_on,
        interrupt_mode=mode,
        reads_per_interrupt=family.reads_per_interrupt.get(mode),
        reads_per_transmit=family.reads_per_transmit,
        read_ns=_median(lone),
        idle_gap_us=idle_gap_us,
        idle_read_ns=_median(idle) if idle else None,
        group_size=GROUP_SIZE if grouped else None,
        grouped_read_ns=_median(grouped) if grouped else None,
        reads_overlap=overlap(lone.ns, grouped.ns) if grouped else None,
        budget=total,
        warm_loads=warm_loads,
        warm_budget=budget(iface, [*steps[:2], *warm_loads], "warm_budget")[1] if steps else None,
    )
    reads = [read for read in (lone, idle, grouped, *replayed, *per_cpu) if read]
    return NicTimings(reads, isr, device)


class _Bench:
    """Takes one NIC's samples and names them."""

    def __init__(self, probe: Probe, iface: str, progress: Callable[[str], None]) -> None:
        self._probe = probe
        self._iface = iface
        self._progress = progress
        if not (tsc_hz := this_machine().tsc_hz):
            raise UnsupportedError("the cycle counter does not advance, so nothing can be timed")
        self._tsc_hz = tsc_hz

    def reads(
        self, pattern: Pattern, register: Register, count: int, cpu: int, gap_us: int = 0
    ) -> Read | None:
        self._progress(f"Timing {pattern} reads of {self._iface} from CPU {cpu}")
        bracket, size = (Bracket.GROUP, GROUP_SIZE) if pattern == "grouped" else (Bracket.SINGLE, 1)
        with pinned(cpu):
            samples = self._probe.sample(bracket, [register], count // size, gap_us)
        if not len(samples):
            return None
        watch = Stopwatch(samples["bracket"], self._tsc_hz)
        label = f"cpu{cpu}" if pattern == "per-cpu" else pattern.replace("-", "_")
        return self._read(pattern, label, register, cpu, watch, samples["reads"][:, 0], size)

    def replay(
        self, family: Family, registers: dict[str, Register], count: int, cpu: int
    ) -> tuple[list[Read], list[Stage], list[Stage]]:
        """The two reads, the four steps with flushed loads, and the two warm loads."""
        self._progress(f"Replaying an interrupt handler on {self._iface}")
        status, head = (registers[name or family.plain] for name in (family.status, family.head))
        with pinned(cpu):
            samples = self._probe.sample(Bracket.REPLAY, [status, head], count)
        if not len(samples):
            return [], [], []
        watch = Stopwatch(samples["bracket"], self._tsc_hz)
        reads, steps = [], []
        for step, register, ticks, note in zip(
            ("status", "head"), (status, head), samples["reads"].T, _notes(family), strict=True
        ):
            reads.append(self._read("replay", f"replay_{step}", register, cpu, watch, ticks))
            stage = watch.stage(self._iface, f"{step}_read", ticks, _READ_ENDS)
            steps.append(replace(stage, note=note))

        def loads(field: str, suffix: str, note: str) -> list[Stage]:
            return [
                replace(watch.stage(self._iface, name + suffix, ticks, _LOAD_ENDS), note=note)
                for name, ticks in zip(
                    ("descriptor_load", "buffer_load"), samples[field].T, strict=True
                )
            ]

        flushed = loads("flushed_loads", "", "flushed from every cache")
        return reads, steps + flushed, loads("warm_loads", "_warm", "already in the cache")

    def _read(
        self,
        pattern: Pattern,
        label: str,
        register: Register,
        cpu: int,
        watch: Stopwatch,
        ticks: Array,
        size: int = 1,
    ) -> Read:
        column = f"{self._iface}_{label}"
        node = next(Path(f"/sys/devices/system/cpu/cpu{cpu}").glob("node[0-9]*"), None)
        return Read(
            iface=self._iface,
            register=register.name,
            bar=register.bar,
            offset=register.offset,
            width=register.width,
            pattern=pattern,
            cpu=cpu,
            numa_node=int(node.name.removeprefix("node")) if node else None,
            ns=Series.of(f"{column}_ns", np.repeat(watch.corrected(ticks) / size, size)),
            raw_ns=Series.of(f"{column}_raw_ns", np.repeat(watch.raw(ticks) / size, size)),
            bracket_ns=round(watch.bracket_ns, 1),
        )


def _notes(family: Family) -> tuple[str, str]:
    """What the replay's status and head reads really read."""
    status = family.status or f"{family.plain} as a stand-in"
    if family.status_for:
        status += f" in place of {family.status_for}"
    return status, family.head or f"{family.plain} as a stand-in"


def _median(read: Read) -> float:
    assert read.ns.stats
    return read.ns.stats.p50
