"""Runs every check, and works out from them what each command can do."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Literal

from msgspec import Struct, field

from latprobe.cli.doctor import devices, lab, tracing
from latprobe.cli.doctor.checks import Check, Checklist
from latprobe.host import programs
from latprobe.host.errors import require_root
from latprobe.host.machine import this_machine
from latprobe.host.native import library, system_library
from latprobe.module.loader import kernel_has_modules
from latprobe.timeline.machine import Machine
from latprobe.timeline.paths import FORWARDED, RECEIVED, SENT, XDP_POINTS, Path


class _Needs(Struct, frozen=True):
    """The checks that a command cannot do without, and what it loses with each of some others."""

    required: tuple[str, ...]
    losses: Mapping[str, str] = frozendict()
    path: Path | None = None


_RARE_POINTS = {mark.point for path in (SENT, RECEIVED) for mark in path.marks if mark.is_rare}
_CLOCK = {"clock": "times are less exact"}
_PACKETS = _CLOCK | {"fentry": "some stages are joined", "libpcap": "no --filter"}
_MAPPED = _PACKETS | {
    "function_graph": "no call tree or function times",
    "tracer-idle": "runs only with --no-map",
}
_FIREWALLS = {name: f"no {name}" for name in ("iptables", "nftables", "xdp-filter")}
_PRIVATE = ("root", "probes", "namespaces")
_NO_READS = dict.fromkeys(("module", "headers"), "no register reads")
_COMMANDS = {
    "mmio": _Needs(("root", "module", "headers", "nic", "lspci"), _CLOCK),
    "route": _Needs(_PRIVATE, _MAPPED | _NO_READS, FORWARDED),
    "tx": _Needs(_PRIVATE, _MAPPED, SENT),
    "rx": _Needs(_PRIVATE, _PACKETS, RECEIVED.without(XDP_POINTS)),
    "watch": _Needs(("root", "probes"), _PACKETS),
    "filter": _Needs(_PRIVATE, _CLOCK | _FIREWALLS),
    "rtt": _Needs(
        ("root", "namespaces"),
        _CLOCK | {"af-xdp": "no af-xdp", "iommu": "no metal", "spare-nic": "no metal"},
    ),
    "topo": _Needs(("lspci",), {"root": "port types are hidden"}),
    "report": _Needs((), {"libtracecmd": "no trace.dat", "perf": "no perf.data"}),
    "diff": _Needs(()),
    "vm": _Needs(("guest",), {"kvm": "the CPU is emulated"}),
}


class Verdict(Struct, frozen=True):
    name: str = field(name="name")
    status: Literal["works", "limited", "needs-root", "unavailable"] = field(name="status")
    blocked_by: list[str] = field(name="blocked_by")
    # What is lost, by the check that did not pass
    limited_by: dict[str, str] = field(name="limited_by")
    # The finest that it can time; `a+b` cannot be told apart
    stages: list[str] | None = field(name="stages")


class Examination(Struct, frozen=True):
    machine: Machine = field(name="machine")
    probe_cost_ns: float | None = field(name="probe_cost_ns")
    commands: list[Verdict] = field(name="commands")
    checks: list[Check] = field(name="checks")


def examine() -> Examination:
    checklist, probes, graph = Checklist(), tracing.ProbeTrial(), tracing.GraphTrial()
    attempt = checklist.attempt
    attempt("root", _root)
    attempt("clock", tracing.clock)
    attempt("probes", probes.tracepoints)
    attempt("fentry", probes.fentry, after="probes")
    attempt("function_graph", graph.present)
    attempt("tracer-idle", graph.idle, after="function_graph")
    attempt("module", devices.module)
    attempt("headers", devices.headers, after=None if kernel_has_modules() else "module")
    attempt("nic", devices.readable_nic)
    attempt("namespaces", lab.namespaces)
    attempt("iptables", lab.iptables, after="namespaces")
    attempt("nftables", lab.nftables, after="namespaces")
    attempt("xdp-filter", lab.xdp_filter, after="namespaces")
    attempt("af-xdp", lab.af_xdp, after="namespaces")
    attempt("iommu", devices.iommu)
    attempt("spare-nic", devices.spare_nic, after="iommu")
    attempt("guest", lab.guest)
    attempt("kvm", lab.kvm, after="guest")
    for name in ("lspci", "perf"):
        attempt(name, partial(programs.find, name))
    attempt("libpcap", _loads(system_library, "libpcap.so.0.8"))
    attempt("libtracecmd", _loads(library, "tracedat"))
    checks = checklist.checks
    verdicts = [_verdict(name, needs, checks, probes.points) for name, needs in _COMMANDS.items()]
    return Examination(this_machine(), probes.cost_ns, verdicts, list(checks.values()))


def _root() -> str:
    require_root("measuring")
    return "running as root"


def _loads(load: Callable[[str], object], name: str) -> Callable[[], str]:
    def trial() -> str:
        load(name)
        return "it loads"

    return trial


def _verdict(name: str, needs: _Needs, checks: Mapping[str, Check], points: set[str]) -> Verdict:
    def having(status: str, names: Iterable[str]) -> list[str]:
        return [check for check in names if checks[check].status == status]

    if failed := having("failed", needs.required):
        return Verdict(name, "unavailable", failed, {}, None)
    losses = {check: needs.losses[check] for check in having("failed", needs.losses)}
    if having("needs-root", needs.required):
        return Verdict(name, "needs-root", ["root"], losses, None)
    losses |= {check: needs.losses[check] for check in having("needs-root", needs.losses)}
    stages = (
        list(needs.path.seen_through(points - _RARE_POINTS | {"USER"}).stages)
        if needs.path
        else None
    )
    return Verdict(name, "limited" if losses else "works", [], losses, stages)
