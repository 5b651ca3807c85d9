"""What a measurement asks of the probes."""

from dataclasses import dataclass
from typing import Literal

BackendChoice = Literal["auto", "module", "bpf"]

MAX_FUNCTIONS = 19  # probes.bpf.c has one more pair, for EMPTY_FUNCTION
EMPTY_FUNCTION = "bpf_fentry_test1"


@dataclass(frozen=True)
class XdpConfig:
    """An XDP program to time: the attached one with `program_id`, or else latprobe's own."""

    is_generic: bool
    program_id: int | None


@dataclass(frozen=True, kw_only=True)
class CaptureConfig:
    sends: bool = False
    forwards: bool = False
    reads: bool = False
    ipv6: bool | None = None  # None: either
    protocol: Literal["udp", "tcp", "icmp"] | None = None
    is_virtual: bool = False  # no port has a driver for hardware
    is_external: bool = False  # latprobe does not generate the traffic
    expression: str | None = None
    logs_headers: bool = False
    follows_processes: bool = False
    xdp: XdpConfig | None = None
    functions: tuple[str, ...] = ()
    tracepoints_only: bool = False
    backend: BackendChoice = "auto"
    needs_module: bool = False  # the command loads the module in any case
    ring_shift: int | None = None  # log2 of each CPU's ring size; by default from the CPU count

    @property
    def has_arrivals(self) -> bool:
        return self.forwards or self.reads

    @property
    def uses_marks(self) -> bool:
        """Whether the kernel skips the events of arrivals that are not selected."""
        return self.has_arrivals and (self.is_external or bool(self.expression))

    def may_carry(self, *traffic: str) -> bool:
        """Return whether a packet may be all of `traffic`: v4, v6, udp, tcp."""
        by_version = {"v4": not self.ipv6, "v6": self.ipv6 is not False}
        return all(by_version.get(kind, self.protocol in (None, kind)) for kind in traffic)

    @property
    def roles(self) -> set[str]:
        """The roles in the trace-point table that this capture has."""
        posts = self.forwards and not self.is_virtual
        conditions = {
            "any": True,
            "reference": True,
            "send": self.sends,
            "tcp6_send": self.sends and self.may_carry("v6", "tcp"),
            "forward": self.forwards,
            "read": self.reads,
            "post": posts,
            "poll": self.reads or posts,
            "process": self.follows_processes,
            "xdp": bool(self.xdp and self.xdp.program_id),
        }
        return {role for role, applies in conditions.items() if applies}
