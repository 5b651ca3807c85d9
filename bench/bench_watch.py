"""`watch`: its error, its cost to a packet that it rejects, its start and stop, and its memory.

LATPROBE_BENCH_MINUTES sets the length of the memory run.
"""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

from bench.places import each_place
from bench.table import print_table
from tests.support.cli import LATPROBE
from tests.support.places import named_chain, p50
from tests.support.truth import Traffic, Truth

_COUNT = 200
_RUNS = 5
_BURST = 50_000
_WINDOW_S = 30


def _send_past_watch(netns: str, argv: list[str]) -> tuple[int, int]:
    """The sender's timing and the kernel's own count of probe runs, while watch rejects it all."""
    import json
    import subprocess
    import time
    from pathlib import Path

    def runs() -> int:
        programs = json.loads(subprocess.check_output(["bpftool", "-j", "prog"]))
        return sum(program.get("run_cnt", 0) for program in programs)

    ready, counting = Path("/run/watch.prom"), Path("/proc/sys/kernel/bpf_stats_enabled")
    ready.unlink(missing_ok=True)
    options = ["--netns", netns, "--filter", "udp port 53", "--prometheus", str(ready)]
    command = ["latprobe", "watch", "left0", "--interval", "1000", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watch:
        while not ready.exists():
            assert watch.poll() is None
            time.sleep(0.1)
        watch.send_signal(19)  # stopped, it runs no probes of its own to be counted
        ns = int(subprocess.check_output(argv).split()[0])
        counting.write_text("1")
        counts = [runs()]
        for packets in (int(argv[-1]), 11 * int(argv[-1])):
            subprocess.check_output([*argv[:-1], str(packets)])
            counts.append(runs())
        counting.write_text("0")
        watch.kill()
    return ns, counts[2] - 2 * counts[1] + counts[0]


def _rejected(guest: Any, truth: Truth) -> None:
    traffic = Traffic(count=_COUNT)
    with named_chain(guest, 3) as (near, router, far):
        untraced = truth.call_ns(near, far, traffic)
        argv = [str(word) for word in truth.argv("call", near, far, traffic)]
        traced, runs = guest.call(_send_past_watch, router.name, argv)
    # The sender's read of each packet runs three probes outside the timed call: its entry, its
    # exit, and the skb's free.
    hits = round(runs / (10 * _COUNT)) - 3
    rows: list[list[object]] = [[untraced, traced, hits, f"{(traced - untraced) / hits:.0f}"]]
    print_table(["Untraced (ns)", "Rejected by watch", "Hits", "Per hit"], rows)


def _started(netns: str, ready: Path, *options: str) -> subprocess.Popen[bytes]:
    ready.unlink(missing_ok=True)
    command = [LATPROBE, "watch", "left0", "--json", "--netns", netns, "--prometheus", str(ready)]
    watch = subprocess.Popen([*command, *options], stdout=subprocess.PIPE)
    while not ready.exists():
        assert watch.poll() is None
        time.sleep(0.005)
    return watch


def _stopped(watch: subprocess.Popen[bytes]) -> Any:
    watch.send_signal(signal.SIGINT)
    return json.loads(watch.communicate()[0])


def _error(here: Any, netns: str, direction: str, argv: list[Any], *options: str) -> float:
    before = int(here.output(argv))
    watch = _started(netns, Path(here.folder, "ready.prom"), "--cpu", "0", *options)
    here.output(argv)
    (timeline,) = (one for one in _stopped(watch)["timelines"] if one["name"] == direction)
    return p50(timeline["total"]) / mean([before, int(here.output(argv))]) - 1


def _accuracy(here: Any, truth: Truth) -> None:
    rows: list[list[object]] = []
    with named_chain(here, 3) as (near, router, far):
        for rate, count in ((0, 10_000), (10_000, 3000), (1000, 500), (100, 80)):
            datagrams, pings = (Traffic(kind, 56, rate, count) for kind in ("udp", "icmp"))
            detour = truth.argv("detour", near, far, pings, router.path, router.ipv4)
            unfitted = Traffic("icmp", 900, rate, count, ipv6=True)
            detour6 = truth.argv("detour", near, far, unfitted, router.path, router.address(True))
            cases = [
                ("received", truth.argv("delivery", near, router, datagrams)),
                ("forwarded", detour, "--filter", "icmp[icmptype] == icmp-echo"),
                ("forwarded", detour6, "--filter", "icmp6 and ip6[40] == 128"),
            ]
            errors = ([_error(here, router.name, *case) for _ in range(_RUNS)] for case in cases)
            texts = (f"{median(e):+z.0%} ({min(e):+z.0%} to {max(e):+z.0%})" for e in errors)
            rows.append([f"{rate:,} a second" if rate else "Back to back", *texts])
    print_table(["Median against truth", "Received", "Forwarded", "IPv6, 900 B"], rows)


def _resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def _read_peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _start_stop_and_memory(here: Any, truth: Truth) -> None:
    ready = Path(here.folder, "ready.prom")
    minutes = float(os.environ.get("LATPROBE_BENCH_MINUTES", 10))
    with named_chain(here, 3) as (near, router, far):
        starts, stops = [], []
        for _ in range(5):
            began = time.monotonic()
            watch = _started(router.name, ready)
            running = time.monotonic()
            _stopped(watch)
            starts.append(running - began)
            stops.append(time.monotonic() - running)
        print_table(["Start (s)", "Stop (s)"], [[f"{median(starts):.2f}", f"{median(stops):.2f}"]])

        watch = _started(router.name, ready, "--by", "cpu", "--cpu", "0")
        began, sent, sizes = time.monotonic(), 0, []
        for share in (0.1, 1):
            # Working arrays come and go, so one reading would say little.
            mark, readings = began + 60 * minutes * share, []
            while time.monotonic() < mark:
                truth.call_ns(near, far, Traffic(count=_BURST))
                sent += _BURST
                if time.monotonic() > mark - _WINDOW_S:
                    readings.append(_resident_mib(watch.pid))
            sizes.append(f"{median(readings):.1f} ({min(readings):.1f} to {max(readings):.1f})")
        rate = sent / (time.monotonic() - began)
        peak = f"{_read_peak_mib(watch.pid):.1f}"
        document = _stopped(watch)
    packets = document["packets"]
    figures = [f"{sent:,}", f"{rate:,.0f}", f"{packets['complete']:,}", packets["lost_events"]]
    after = [f"MiB after {minutes * share:g} min" for share in (0.1, 1)]
    headers = ["Sent", "Packets/s", "Complete", "Lost events", *after, "Peak MiB"]
    print_table(headers, [[*figures, *sizes, peak]])
    print(*document["notes"], sep="\n", flush=True)  # one says so if it lowered its sample


def main() -> None:
    for _, place, truth in each_place():
        for part in [_rejected] if place.exact else [_start_stop_and_memory, _accuracy]:
            part(place, truth)
