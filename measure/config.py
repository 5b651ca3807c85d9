"""The settings that the packet commands share."""

import ipaddress
import shutil
from collections.abc import Sequence
from copy import replace
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from latprobe.host.errors import UsageError
from latprobe.tracer.capture.config import BackendChoice
lazy from latprobe.host.cpus import choose_cpu
lazy from latprobe.host.interfaces import Interface
lazy from latprobe.timeline.run import Run, Setting

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_MAX_DATAGRAM_BYTES = 65_507


@dataclass(frozen=True, kw_only=True)
class PacketFilter:
    """Which packets are timed, for how long, and with which probes."""

    expression: str | None = None
    pids: tuple[int, ...] = ()
    netns: str | None = None
    sample: int = 1
    duration: float | None = None
    slowest: int = 0
    slower_than: float | None = None
    tracepoints_only: bool = False
    backend: BackendChoice = "auto"


@dataclass(frozen=True, kw_only=True)
class TrafficConfig:
    """What latprobe's own sender sends. None stands for the command's default."""

    count: int | None
    cpu: int | None
    rate: float
    size: int
    ipv6: bool = False
    warmup: int | None = None
    rules: int = 0
    tcp: bool = False

    @property
    def protocol(self) -> Literal["udp", "tcp"]:
        return "tcp" if self.tcp else "udp"

    def check_size(self, min_size: int = 0) -> None:
        if self.size < max(min_size, self.tcp):
            raise UsageError("a payload of 0 bytes gives nothing to time here", "raise --size")
        if self.size > _MAX_DATAGRAM_BYTES and not self.tcp:
            raise UsageError(
                f"a UDP payload is at most {_MAX_DATAGRAM_BYTES:,} bytes",
                "lower --size, or use --tcp",
            )

    def apply_defaults(self, default_count: int, nic: Interface | None = None) -> TrafficConfig:
        """Return a copy with `count`, `cpu` and `warmup` set. The default CPU is near `nic`."""
        count = self.count or default_count
        warmup = self.warmup or min(max(count // 10, 10), 1000)
        return replace(self, count=count, cpu=choose_cpu(self.cpu, nic), warmup=warmup)


@dataclass(frozen=True)
class ExternalTraffic:
    """Traffic that latprobe does not generate: a command's, some processes', or all that flows."""

    packet_filter: PacketFilter
    command: Sequence[str] = ()
    cpu: int | None = None
    count: int | None = None

    def __post_init__(self) -> None:
        if self.command and self.packet_filter.pids:
            raise UsageError("--pid cannot be used with a COMMAND", "give one of them")
        if self.command and shutil.which(self.command[0]) is None:
            raise UsageError(f"there is no program {self.command[0]!r}", "check its name and PATH")

    @property
    def has_processes(self) -> bool:
        return bool(self.command or self.packet_filter.pids)

    @property
    def name(self) -> str:
        if self.command:
            return Path(self.command[0]).name
        return ", ".join(f"process {pid}" for pid in self.packet_filter.pids) or "any process"


def record_settings(run: Run, *configs: PacketFilter | TrafficConfig, **others: Setting) -> None:
    """Record the options that shaped `run`. Of a path, only the last part is kept."""
    values: dict[str, Any] = {name: v for config in configs for name, v in asdict(config).items()}
    values["pids"] = ",".join(map(str, values.get("pids", ()))) or None
    values["netns"] = values.get("netns") and Path(values["netns"]).name
    values["backend"] = None  # `probes.backend` has the one that was used
    run.settings = {name: value for name, value in (values | others).items() if value is not None}
