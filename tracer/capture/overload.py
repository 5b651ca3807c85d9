"""Lowers the fraction of selected packets while the reader cannot keep up."""

from latprobe.tracer.capture.session import ProbeSession

_MAX_INTERVAL = 1 << 20


class OverloadSampler:
    """Losses come in bursts and so bias the statistics. A random sample does not."""

    def __init__(self, session: ProbeSession, interval: int) -> None:
        self.interval = self._requested_interval = interval
        self._session = session
        self._loss_count = 0
        self._had_losses = False

    def check_losses(self) -> None:
        """Halve the sample if there were losses in this period and in the one before."""
        counters = self._session.correlator.get_counters()
        loss_count = counters["lost_events"] + counters["lost_packets"]
        has_losses, self._loss_count = loss_count > self._loss_count, loss_count
        if has_losses and self._had_losses and self.interval < _MAX_INTERVAL:
            self.interval *= 2
            self._session.set_sample_interval(self.interval)
        self._had_losses = has_losses

    def list_notes(self) -> list[str]:
        if self.interval == self._requested_interval:
            return []
        return [
            "The traffic exceeded what latprobe could read, so it lowered its sample in steps, to"
            f" one packet in {self.interval:,} at random. The counts are of sampled packets."
        ]
