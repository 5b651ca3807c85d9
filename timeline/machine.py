"""The machine that a run was made on."""

from msgspec import Struct, field


class Machine(Struct, frozen=True):
    """None stands for what a foreign file does not tell."""

    kernel: str | None = field(name="kernel", default=None)
    cpu: str | None = field(name="cpu", default=None)
    tsc_hz: int | None = field(name="tsc_hz", default=None)
    emulated: bool | None = field(name="emulated", default=None)
    cpus: int | None = field(name="cpus", default=None)
    clock: str | None = field(name="clock", default="monotonic")
    tuning: dict[str, str] = field(name="tuning", default_factory=dict)
    # The exact guest, where an instruction takes 1 ns and nothing is noise
    exact: bool = field(name="exact", default=False)
