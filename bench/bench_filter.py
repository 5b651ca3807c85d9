"""`latprobe filter` beside an untraced end-to-end timing, on this machine and in exact mode."""

import statistics
import subprocess
import time

from bench.places import each_place
from bench.table import print_table
from latprobe.host.cpus import choose_cpu
from tests.lab.firewall.untraced import untraced_command, untraced_slopes
from tests.support.cli import report

DEFAULT_COUNTS = [0, 32, 64, 128, 256, 512]
EXACT_COUNTS = [0, 128, 512]
STARTS = 10
SWEEPS = 3


def rows_of(run, truth):
    for cost in run["rule_costs"]:
        name, found = cost["filter"], cost["per_rule_ns"]
        if found is None:
            yield [name, cost["reason"], "-", "-", "-"]
            continue
        interval = f"{found['low']:z.2f} to {found['high']:z.2f}"
        beside = ["-", "-"]
        if name in truth:
            beside = [f"{truth[name]:.2f}", f"{found['value'] / truth[name] - 1:+z.1%}"]
        yield [name, f"{found['value']:z.2f}", interval, *beside]


def on_this_machine(folder):
    """The middle sweep of several, beside the median of the untraced timings between them."""
    pinned = ["taskset", "-c", str(choose_cpu(None))]
    command = pinned + untraced_command(folder, DEFAULT_COUNTS, 5000)
    runs, seconds, slopes = [], [], []
    for _ in range(SWEEPS):
        began = time.monotonic()
        runs.append(report("filter"))
        seconds.append(time.monotonic() - began)
        outputs = [subprocess.check_output(command, text=True) for _ in range(3)]
        slopes += [untraced_slopes(output, DEFAULT_COUNTS) for output in outputs]
    print(f"The default sweep took {statistics.median(seconds):.1f} s.\n")
    run = sorted(runs, key=lambda run: run["rule_costs"][0]["per_rule_ns"]["value"])[SWEEPS // 2]
    return run, {name: statistics.median(found[name] for found in slopes) for name in slopes[0]}


def in_exact_mode(guest):
    output = guest.output(untraced_command(guest.folder, EXACT_COUNTS, 50))
    run = guest.report("filter", "--rules", ",".join(map(str, EXACT_COUNTS)), "-n", 30)
    bare = [guest.report("filter", "--firewall", "none", "-n", 50) for _ in range(STARTS)]
    medians = [start["sweep"][0]["ns"]["p50"] for start in bare]
    spread = max(medians) / min(medians) - 1
    print(f"The bare case's medians in {STARTS} separate starts agree within {spread:.2%}.\n")
    return run, untraced_slopes(output, EXACT_COUNTS)


def main():
    for _, place, _ in each_place():
        run, truth = in_exact_mode(place) if place.exact else on_this_machine(place.folder)
        headers = ["firewall", "latprobe, ns a rule", "95% interval", "untraced", "error"]
        print_table(headers, list(rows_of(run, truth)))
