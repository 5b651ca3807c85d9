"""`rx`'s first stage, which only a NIC's hardware stamps can give."""

from contextlib import ExitStack
from dataclasses import dataclass

from latprobe.host.interfaces import Interface
from latprobe.host.netns import Namespace
from latprobe.lab.traffic.hardware_stamps import HardwareStamps, hardware_stamps
from latprobe.lab.traffic.readers import StampLog
from latprobe.timeline.assembly import Assembly, unavailable
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.sent import Sent
from latprobe.timeline.series import Array
from latprobe.timeline.stages import Stage
from latprobe.timeline.wire import NoStampsError, wire_stage
from latprobe.tracer.capture.blocks import Traffic

_ONE_FRAME_BYTES = 1400


@dataclass(frozen=True)
class Wire:
    """The stamps, or the reason why there are none."""

    stamps: HardwareStamps | None = None
    reason: str | None = None

    @property
    def log(self) -> StampLog | None:
        return self.stamps.log if self.stamps else None

    def around(self, traffic: Traffic) -> Traffic:
        """The same traffic, with the NIC's clock read between its bursts."""
        if (stamps := self.stamps) is None:
            return traffic

        def send(count: int) -> Sent:
            stamps.gather()
            sent = traffic(count)
            stamps.gather()
            return sent

        return send

    def stage(self, assembly: Assembly, model: OverheadModel) -> Stage:
        if self.stamps is None or not assembly.complete:
            return unavailable("wire", self.reason)
        points = assembly.path.points
        to_reader = assembly.intervals_of(points[: points.index("READING")])
        first_ns: Array = assembly.column(lambda batch: batch.start_ns)
        reading_ns = first_ns + assembly.column(lambda b: b.raw_ns(to_reader)).astype("i8")
        reads, readings = self.stamps.reads(), self.stamps.clock_readings()
        try:
            probe_ns = model.get_hit_ns(points[0])
            return wire_stage(first_ns, reading_ns, reads, readings, probe_ns)
        except NoStampsError as why:
            return unavailable("wire", str(why))


OTHERS_PACKETS = Wire(reason="hardware stamps reach only latprobe's own receiver (--in, --from)")


def choose_wire(
    namespace: Namespace, interface: Interface, size: int, wanted: bool, stack: ExitStack
) -> Wire:
    """Any change to the NIC lasts as long as `stack`."""
    if interface.kind == "veth":
        return Wire(reason="a virtual device makes no hardware receive stamps")
    if not wanted:
        return Wire(reason="--no-wire left the NIC's hardware stamps alone")
    if size > _ONE_FRAME_BYTES:
        return Wire(
            reason=f"a hardware stamp is of one frame; use --size {_ONE_FRAME_BYTES} or less"
        )
    try:
        return Wire(stack.enter_context(hardware_stamps(namespace, interface)))
    except NoStampsError as why:
        return Wire(reason=str(why))
