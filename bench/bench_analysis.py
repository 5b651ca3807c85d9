"""Reading other tools' traces, beside `trace-cmd report --profile`.

The large files repeat the pages of a real function_graph recording from the guest.
"""

import json
import math
import os
import re
import struct
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from bench.table import print_table
from bench.timing import seconds_and_mib
from tests.support.cli import LATPROBE
from tests.support.guest import Guest

SIZES = (1_000_000, 3_000_000, 10_000_000)
PAGE = 4096

RECORD = """
set -e
trace-cmd start -p function_graph -b 20000 -g net_rx_action -g __sys_sendto -g __sys_recvmsg
ip netns exec "$LATPROBE_ROUTE_FROM" ping -q -c 100 -i 0.01 "$LATPROBE_ROUTE_TO"
trace-cmd stop
trace-cmd show > /tmp/seed.txt
(cd /tmp && trace-cmd extract -o seed.dat)
cp /tmp/seed.txt /tmp/seed.dat .
"""


def convert(source, target, version, compression):
    options = ["--file-version", str(version), "--compression", compression]
    argv = ["trace-cmd", "convert", *options, "-i", source, "-o", target]
    subprocess.run(argv, check=True, capture_output=True)


def repeat(seed, target, times, cpus):
    """A version 6 file with each CPU's pages `times` over, each round later than the last."""
    data = seed.read_bytes()
    table = data.index(b"flyrecord\0") + len(b"flyrecord\0")
    places = [struct.unpack_from("QQ", data, table + 16 * cpu) for cpu in range(cpus)]
    buffers = [np.frombuffer(data, np.uint64, size // 8, at).copy() for at, size in places]
    stamps = np.concatenate([words[:: PAGE // 8] for words in buffers])
    period = np.uint64(int(stamps.max() - stamps.min()) + 10**10)
    with target.open("wb") as file:
        file.write(data[: places[0][0]])
        for cpu, words in enumerate(buffers):
            place = struct.pack("QQ", file.tell(), words.nbytes * times)
            for _ in range(times):
                file.write(words)
                words[:: PAGE // 8] += period
            file.flush()
            os.pwrite(file.fileno(), place, table + 16 * cpu)


def timed(argv, output):
    """The quicker of two runs."""
    return min(seconds_and_mib(argv, output) for _ in range(2))


def profiled_calls(text):
    calls = Counter()
    for name, count in re.findall(r"Event: func: (\S+)\(\) \((\d+)\)", text):
        calls[name] += int(count)
    return calls


def compare(path, label, output):
    ours, our_mib = timed([LATPROBE, "report", "--json", path], output)
    document = json.loads(output.read_text())
    theirs, their_mib = timed(["trace-cmd", "report", "--profile", "-i", path], output)
    calls = {function["name"]: function["calls"] for function in document["functions"]}
    peer = profiled_calls(output.read_text())
    differing = sum(calls.get(name) != peer.get(name) for name in {*calls, *peer})
    return [
        label,
        f"{document['events']:,}",
        f"{ours:.2f}",
        f"{our_mib:.0f}",
        f"{theirs:.2f}",
        f"{their_mib:.0f}",
        f"{theirs / ours:.1f}",
        f"{len(calls) - differing} of {len(calls)}",
    ]


def text_row(label, seed, lines, folder):
    path, output = folder / "large.txt", folder / "output"
    with path.open("wb") as file:
        for _ in range(math.ceil(lines / seed.count(b"\n"))):
            file.write(seed)
    seconds, mib = timed([LATPROBE, "report", "--json", path], output)
    megabytes = path.stat().st_size / 1e6
    events = json.loads(output.read_text())["events"]
    figures = [f"{megabytes:.0f}", f"{seconds:.2f}", f"{megabytes / seconds:.0f}", f"{mib:.0f}"]
    return [label, f"{events:,}", *figures]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Guest("6.1", folder=folder) as guest:
            guest.output(RECORD)
            cpus = int(guest.output("nproc"))
        seed, large, output = folder / "seed6.dat", folder / "large.dat", folder / "output"
        convert(folder / "seed.dat", seed, 6, "none")
        timed([LATPROBE, "report", "--json", seed], output)
        events = json.loads(output.read_text())["events"]
        rows = []
        for size in SIZES:
            repeat(seed, large, math.ceil(size / events), cpus)
            rows.append(compare(large, "version 6", output))
        convert(large, folder / "zstd.dat", 7, "zstd")
        rows.append(compare(folder / "zstd.dat", "version 7, zstd", output))
        print_table(
            [
                *("trace.dat", "Events", "latprobe s", "MiB", "trace-cmd --profile s", "MiB"),
                *("Times as fast", "Functions with the same calls"),
            ],
            rows,
        )

        tracefs = (folder / "seed.txt").read_bytes()
        trace_cmd = subprocess.run(
            ["trace-cmd", "report", "-i", seed], check=True, capture_output=True
        ).stdout
        rows = [text_row("tracefs", tracefs, size, folder) for size in SIZES]
        rows.append(text_row("trace-cmd report", trace_cmd, SIZES[1], folder))
        print_table(["Text from", "Lines", "MB", "latprobe s", "MB/s", "MiB"], rows)
