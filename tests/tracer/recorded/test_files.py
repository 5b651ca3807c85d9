"""`latprobe report` and `latprobe record`, on files that trace-cmd and perf really wrote."""

import gzip
import re
import subprocess
from collections import Counter

import pytest

from latprobe.host.errors import LatprobeError
from latprobe.lab.network import chain
from latprobe.tracer.recorded.files import read_file
from tests.support.cli import assert_refused, latprobe, parsed, report

PINGS = 10
PING = f'ip netns exec A ping -q -c {PINGS} -i 0.05 "$LATPROBE_ROUTE_TO"'
TEXT = " 0)            |  outer() {\n 0)  1.000 us  |    inner();\n 0)  3.000 us  |  }\n"

# A short list of functions, since the emulator takes seconds to hook them all.
RECORD = f"""
set -e
out=$PWD; cd /tmp
trace-cmd start -p function_graph -l 'ip_*' -l 'e100_*' -l 'net*' -e net
{PING}
trace-cmd stop
trace-cmd show > kernel.txt
trace-cmd extract -o v7.dat
cp kernel.txt v7.dat "$out"
cd /sys/kernel/tracing
echo nop > current_tracer; echo > set_event; echo > set_ftrace_filter; echo 1 > tracing_on
"""


def read(path):
    with path.open("rb") as file:
        return read_file(file, path.name)


def figures(run):
    return {f.name: (f.calls, f.total_ns, f.self_ns) for f in run.functions}


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="session")
def recording(guest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    guest.output(RECORD, cwd=folder)
    plain = ["--file-version", "6", "--compression", "none"]
    output("trace-cmd", "convert", *plain, "-i", folder / "v7.dat", "-o", folder / "v6.dat")
    return folder


def test_trace_dat_agrees_with_trace_cmds_profile_and_the_pings(recording, guest):
    profile = output("trace-cmd", "report", "--profile", "-i", recording / "v7.dat")
    calls, totals = Counter(), Counter()
    for name, count, ns in re.findall(r"func: (\S+)\(\) \((\d+)\) Total: (\d+)", profile):
        calls[name] += int(count)
        totals[name] += int(ns)
    run = read(recording / "v7.dat")
    assert {f.name: f.calls for f in run.functions} == calls
    assert calls["ip_forward"] == run.packets.complete == 2 * PINGS
    # The profile subtracts the records' stamps, which lie a little apart from the call's own.
    assert figures(run)["ip_forward"][1] == pytest.approx(totals["ip_forward"], rel=0.5)
    assert run.machine.kernel.startswith(guest.kernel)


def test_every_form_of_one_recording_gives_the_same(recording, guest):
    run = read(recording / "v7.dat")
    assert figures(read(recording / "v6.dat")) == figures(run)
    for option in ("-R", "-N"):
        text = recording / f"report{option}.txt"
        text.write_text(output("trace-cmd", "report", "-t", option, "-i", recording / "v7.dat"))
        again = read(text)
        assert (figures(again), again.events) == (figures(run), run.events)
        assert again.total.ns.stats == run.total.ns.stats
    # The kernel prints long durations with fewer decimals.
    for name, (calls, total, own) in figures(read(recording / "kernel.txt")).items():
        assert figures(run)[name] == (
            calls,
            *(pytest.approx(t, abs=100 * calls) for t in (total, own)),
        )


@pytest.mark.parametrize("name", ["v6.dat", "v7.dat"])
def test_a_cut_or_damaged_trace_dat_is_refused(recording, guest, tmp_path, name):
    data = (recording / name).read_bytes()
    flyrecord = output("trace-cmd", "dump", "--flyrecord", "-i", recording / name)
    places = re.findall(r"(\d+)\s+([1-9]\d*)\s+\[(?:id, data )?offset", flyrecord)
    last = max(int(offset) for offset, _ in places)
    for spoiled in (data[:11], data[: last + 100], data[:last] + b"\x7f" * 64 + data[last + 64 :]):
        (tmp_path / name).write_bytes(spoiled)
        with pytest.raises(LatprobeError, match="truncated or damaged"):
            read(tmp_path / name)


def test_perf_data_of_pings_through_a_private_router(tmp_path):
    path = tmp_path / "perf.data"
    with chain(3) as (near, _, far), near.namespace.entered():
        record = ["unshare", "-m", "perf", "record", "-N", "-o", path, "-e", "net:*", "-e", "skb:*"]
        output(*record, "ping", "-c", str(PINGS), "-i", "0.01", far.ipv4)
    run = read(path)
    assert (run.packets.seen, run.packets.complete) == (2 * PINGS, 2 * PINGS)
    assert [s.name for s in run.stages if s.ns] == ["link_rx", "net_rx+net_tx", "link_tx"]
    assert run.events == len(output("perf", "script", "-i", path).splitlines())

    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        shown = latprobe("report", "-", stdin=cat.stdout)
    assert "net_rx+net_tx" in shown.stdout
    assert "uncorrected" in shown.stdout

    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(LatprobeError, match="truncated"):
        read(path)


def test_text_from_stdin_is_saved_and_reported_again(tmp_path):
    saved = tmp_path / "run.parquet"
    document = report("report", "-", "-o", saved, input=TEXT)
    assert [(f["name"], f["self_ns"]) for f in document["functions"]] == [
        ("outer", 2000),
        ("inner", 1000),
    ]
    assert document["events"] == 3
    with subprocess.Popen(["cat", saved], stdout=subprocess.PIPE) as cat:
        assert report("report", "-", stdin=cat.stdout) == document


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"int main(void)\n{\n\tgo();\n}\n", "no line of it"),
        (b"# tracer: nop\n#\n", "no events"),
        (gzip.compress(TEXT.encode(), mtime=0), "gzip"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (b'{"schema": 1, "command": "report"}', "latprobe's JSON"),
        (b"\x7fELF\0\0", "not text"),
        (b"\x17\x08\x44tracing8\0", "version 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_the_wrong_kind_is_named_as_such(tmp_path, content, cause):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(LatprobeError, match=f"cannot read input: .*{cause}"):
        read(tmp_path / "input")


def test_a_damaged_saved_run_from_a_pipe_is_called_standard_input():
    assert_refused(latprobe("report", "-", input="PAR1 and no more"), 1, "standard input is trunc")


def test_exit_codes(tmp_path):
    assert_refused(latprobe("report", tmp_path / "missing"), 2, "does not exist")
    assert_refused(latprobe("report", "-", input="hello\n"), 1, "standard input", "fix:")
    assert_refused(latprobe("record"), 2, "--print")


def test_record_prints_a_command_for_each_tool():
    lines = latprobe("record", "--print", "--duration", 7).stdout.splitlines()
    commands = [line.split() for line in lines if not line.startswith("#")]
    assert [(words[0], words[-1]) for words in commands] == [("trace-cmd", "7"), ("perf", "7")]


@pytest.mark.stress
@pytest.mark.parametrize("options", [[], ["--functions"]], ids=["stages", "functions"])
def test_the_printed_commands_record_what_they_promise(guest, tmp_path, options):
    for recipe in parsed(latprobe("record", "--print", "--json", *options))["recipes"]:
        command = recipe["command"].replace("sleep 5", PING)
        guest.output(f"cd /tmp && {command} && cp {recipe['file']} {tmp_path}", timeout=600)
        run = read(tmp_path / recipe["file"])
        if options:
            assert figures(run)["ip_forward"][0] == 2 * PINGS
        else:
            assert run.packets.seen == 2 * PINGS
            assert {"link_rx", "net_rx+net_tx", "link_tx"} <= {s.name for s in run.stages if s.ns}
    guest.output("trace-cmd reset")
