"""Register reads and the ISR replay: in full for `mmio`, and a line a NIC elsewhere."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import number
from latprobe.cli.views.layout import bar, heading, remark, table
from latprobe.timeline.registers import Device, Read
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage

_FIGURES = ("p50 ns", "cycles", "p99", "max")
_UNTESTED = "untested on hardware or in an emulator; its registers come from the driver's source"


def render(run: Run) -> Iterator[RenderableType]:
    devices = run.devices or []
    if run.command != "mmio" and devices:
        yield from _summary(devices)
    else:
        yield from _reads(run)
        for device in devices:
            yield from _verdicts(run, device)
            if run.isr or not run.partial:
                yield from _replay(run, device)
        yield from _per_cpu(run)
    for device in devices:
        if not device.tested_on:
            yield remark(f"{device.driver} is {_UNTESTED}.")


def _summary(devices: list[Device]) -> Iterator[RenderableType]:
    yield heading("Register reads (round trip, p50 ns, measured; the ISR budget is modelled)")
    yield table(
        ["NIC", "<mode", "read", "idle read", "ISR budget", "reads/IRQ", "reads/Tx"],
        [
            [
                f"{device.iface} {device.driver}",
                device.interrupt_mode,
                number(device.read_ns),
                number(device.idle_read_ns),
                number(_p50(device.budget.ns if device.budget else None)),
                number(device.reads_per_interrupt),
                number(device.reads_per_transmit),
            ]
            for device in devices
        ],
    )


def _reads(run: Run) -> Iterator[RenderableType]:
    reads = [read for read in run.reads or [] if read.pattern != "per-cpu"]
    yield heading(f"Register reads of {', '.join(dict.fromkeys(r.iface for r in reads))}, measured")
    yield remark("A round trip: from the CPU issuing the read to the NIC's answer reaching it.")
    yield table(
        ["pattern", "<register", "<BAR+offset", "reads", *_FIGURES],
        [
            [r.pattern, r.register, f"{r.bar}+{r.offset:#x}", _count(r), *_figures(run, r.ns)]
            for r in reads
        ],
    )
    first = reads[0]
    if first.bracket_ns is not None:
        yield remark(f"On CPU {first.cpu}, less an empty bracket of {first.bracket_ns:,.0f} ns.")


def _verdicts(run: Run, device: Device) -> Iterator[RenderableType]:
    stats = {read.pattern: read.ns.stats for read in run.reads or [] if read.iface == device.iface}
    if (lone := stats.get("back-to-back")) and (idle := stats.get("after-idle")):
        quiet = f"After {number(device.idle_gap_us)} us of quiet, a read takes"
        if idle.p50_low > lone.p50_high:
            yield remark(
                f"{quiet} {number(idle.p50 - lone.p50)} ns more. "
                "A link's exit from ASPM shows here, as do the CPU's cold caches."
            )
        else:
            yield remark(f"{quiet} no longer, within noise.")
    if device.grouped_read_ns is not None:
        verdict = {True: "Reads overlap", False: "Reads do not overlap", None: "Overlap is unclear"}
        yield remark(
            f"{verdict[device.reads_overlap]}: {device.group_size} together take "
            f"{number(device.grouped_read_ns)} ns each, against {number(device.read_ns)} ns alone."
        )


def _replay(run: Run, device: Device) -> Iterator[RenderableType]:
    steps = [*(run.isr or []), *filter(None, [device.budget])]
    yield heading("Replay of the textbook interrupt handler")
    yield table(
        ["step", "<basis", "p50 ns", "cycles", "p99", "<what"],
        [[step.name, step.basis, *_step_figures(run, step), step.note or ""] for step in steps],
    )
    yield remark("From the NIC raising its interrupt to the frame's first bytes in the CPU.")
    if device.warm_budget:
        loads = " and ".join(_floored(load) for load in device.warm_loads)
        yield remark(
            f"With warm loads ({loads} ns) the budget is {_floored(device.warm_budget)} ns. "
            "With DDIO the loads lie between warm and flushed."
        )
    yield remark(_real_reads(device))


def _step_figures(run: Run, step: Stage) -> list[str]:
    _, cycles, p99, _ = _figures(run, step.ns)
    return [_floored(step), "-" if step.below_floor else cycles, p99]


def _real_reads(device: Device) -> str:
    driver = f"{device.driver} with {device.interrupt_mode}"
    reads = device.reads_per_interrupt
    if reads is None:
        return f"How many reads {driver} really makes in an interrupt is not known for this chip."
    text = f"Going by its source, {driver} really makes {_times(reads, device)} an interrupt"
    if device.reads_per_transmit:
        text += f", and {_times(device.reads_per_transmit, device)} a packet sent"
    return f"{text}."


def _times(reads: int, device: Device) -> str:
    cost = f" (an estimated {number(reads * device.read_ns)} ns)" if reads else ""
    return f"{reads} read{'' if reads == 1 else 's'}{cost}"


def _per_cpu(run: Run) -> Iterator[RenderableType]:
    reads = [read for read in run.reads or [] if read.pattern == "per-cpu"]
    if not reads:
        return
    longest = max(_p50(read.ns) or 0 for read in reads) or 1
    rows: list[list[str | Text]] = [
        [
            str(read.cpu),
            number(read.numa_node),
            _count(read),
            *_figures(run, read.ns),
            bar((_p50(read.ns) or 0) / longest, 16),
        ]
        for read in reads
    ]
    yield heading(f"A read of {reads[0].register} from each CPU, measured")
    yield table(["CPU", "node", "reads", *_FIGURES, "<"], rows)


def _figures(run: Run, series: Series | None) -> list[str]:
    stats = series.stats if series else None
    if stats is None:
        return ["-"] * len(_FIGURES)
    cycles = run.machine.tsc_hz and stats.p50 * run.machine.tsc_hz / 1e9
    return [number(value) for value in (stats.p50, cycles, stats.p99, stats.max)]


def _count(read: Read) -> str:
    return number(read.ns.distribution.n)


def _p50(series: Series | None) -> float | None:
    return series.stats.p50 if series and series.stats else None


def _floored(step: Stage) -> str:
    if step.below_floor and step.floor_ns:
        return f"<{max(step.floor_ns, 1):,.0f}"
    return number(_p50(step.ns))
