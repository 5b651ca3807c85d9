"""The result of any command. Every view takes one."""

from msgspec import Struct, field

from latprobe.timeline.calls import Call, Function
from latprobe.timeline.hardware import Finding, Nic
from latprobe.timeline.machine import Machine
from latprobe.timeline.registers import Device, Read
from latprobe.timeline.series import Series
from latprobe.timeline.stacks import Stack
from latprobe.timeline.stages import Packets, Probes, SlowPacket, Stage, Timeline
from latprobe.timeline.sweep import RuleCost, RuleRange, SweepPoint

Setting = str | int | float | bool | None


class Run(Struct, kw_only=True):
    """The wire names are the JSON document's keys. None: the key does not apply to this command."""

    command: str = field(name="command")
    machine: Machine = field(name="machine")
    settings: dict[str, Setting] = field(name="settings", default_factory=dict)
    notes: list[str] = field(name="notes", default_factory=list)
    # True if a signal or a fault ended the run early; a note has the reason
    partial: bool = field(name="partial", default=False)
    command_status: int | None = field(name="command_status", default=None)  # if COMMAND failed

    packets: Packets | None = field(name="packets", default=None)
    probes: Probes | None = field(name="probes", default=None)
    stages: list[Stage] | None = field(name="stages", default=None)
    total: Stage | None = field(name="total", default=None)
    call: Stage | None = field(name="call", default=None)
    subtotals: list[Stage] | None = field(name="subtotals", default=None)
    # When each packet's total began, since the run did
    start_ns: Series | None = field(name="start_ns", default=None)
    timelines: list[Timeline] | None = field(name="timelines", default=None)
    # What each stage adds to a p99 packet over a p50 one
    tail: dict[str, float] | None = field(name="tail", default=None)
    slow: list[SlowPacket] | None = field(name="slow", default=None)

    functions: list[Function] | None = field(name="functions", default=None)
    tree: list[Call] | None = field(name="tree", default=None)
    events: int | None = field(name="events", default=None)

    reads: list[Read] | None = field(name="reads", default=None)
    isr: list[Stage] | None = field(name="isr", default=None)
    devices: list[Device] | None = field(name="devices", default=None)

    nics: list[Nic] | None = field(name="nics", default=None)
    findings: list[Finding] | None = field(name="findings", default=None)

    sweep: list[SweepPoint] | None = field(name="sweep", default=None)
    rule_costs: list[RuleCost] | None = field(name="rule_costs", default=None)
    unreached_rules: list[RuleRange] | None = field(name="unreached_rules", default=None)
    stacks: list[Stack] | None = field(name="stacks", default=None)
