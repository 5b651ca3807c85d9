"""`report` says what it could not read: a line, a newer perf.data, or a file that is no trace."""

import struct
import subprocess

import pytest

from tests.support.cli import assert_refused, latprobe, report

EVENT = "ping-1556 [001] d..2. 384.905506: {name}: dev=eth0 skbaddr=00000000c0ffee00 len=98\n"
EVENT_LINE = EVENT.format(name="net_dev_queue")
CALL_LINE = " 0)  1.000 us  |  inner();\n"


def get_skip_notes(text):
    document = report("report", "-", input=text)
    return document["events"], [note for note in document["notes"] if note.startswith("Skipped")]


@pytest.mark.parametrize(
    ("valid_line", "invalid_line", "line_number"),
    [
        *((EVENT_LINE, EVENT.format(name="x" * 200), number) for number in (1, 2, 3)),
        *((EVENT_LINE, EVENT.format(name="x" * size), 2) for size in (70_000, 1_000_000)),
        (EVENT_LINE, "ping-1556 [001] d..2. 384.9\n", 2),
        (CALL_LINE, " 0)  1.000 us  |  na<me();\n", 1),
        (CALL_LINE, f" 0)  1.000 us  |  {'x' * 70_000}();\n", 3),
        (CALL_LINE, "[...]\n", 2),
    ],
    ids=lambda value: str(len(value) if isinstance(value, str) else value),
)
def test_an_unparsed_line_is_counted(valid_line, invalid_line, line_number):
    lines = [valid_line] * 2
    lines.insert(line_number - 1, invalid_line)
    event_count, (note,) = get_skip_notes("".join(lines))
    assert event_count == 2
    assert note.startswith("Skipped 1 line ")
    assert note.endswith(f"line {line_number}.")


def test_prompts_comments_and_stack_frames_are_not_counted():
    annotations = "# comment\n\n -----\n => ip_rcv\n\tffffffff81000000 ip_rcv+0x1 ([kernel])\n"
    assert get_skip_notes(f"$ cat trace\n{EVENT_LINE}{annotations}{EVENT_LINE}$ exit\n") == (2, [])


def test_the_html_report_and_its_script_are_refused(tmp_path):
    page = tmp_path / "run.html"
    report("report", "-", "--html", page, input=CALL_LINE)
    assert_refused(latprobe("report", page), 1, "HTML page")
    script = page.read_text().rpartition("<script")[2] + "ready || start();\n"
    assert_refused(latprobe("report", "-", input=script), 1, "no line of it")


@pytest.fixture(scope="module")
def perf_data(tmp_path_factory):
    """Recorded with the printed command and stdout on a pipe, but of one process only."""
    directory = tmp_path_factory.mktemp("perf")
    script = latprobe("record", "--print", "--tool", "perf").stdout
    script = script.replace(" -a ", " -N ").replace("sleep 5", "ping -qc2 -i0.01 127.0.0.1")
    argv = ["unshare", "--mount", "--net", "sh", "-ec", f"ip link set lo up\n{script}"]
    result = subprocess.run(argv, cwd=directory, capture_output=True, check=True)
    assert b"PERFILE2" not in result.stdout
    return directory / "perf.data"


def test_the_printed_perf_command_writes_perf_data(perf_data):
    assert report("report", perf_data)["events"] > 0


def test_a_larger_attribute_means_a_newer_perf(perf_data, tmp_path):
    data = bytearray(perf_data.read_bytes())
    (attributes_offset,) = struct.unpack_from("<Q", data, 24)
    struct.pack_into("<I", data, attributes_offset + 4, 256)  # perf_event_attr.size
    (tmp_path / "perf.data").write_bytes(data)
    assert_refused(latprobe("report", tmp_path / "perf.data"), 1, "newer perf", "backports")


def test_an_unknown_record_type_is_damage_unless_the_version_is_newer(perf_data, tmp_path):
    data = bytearray(perf_data.read_bytes())
    (data_offset,) = struct.unpack_from("<Q", data, 40)
    struct.pack_into("<I", data, data_offset, 200)  # perf_event_header.type
    path = tmp_path / "perf.data"
    path.write_bytes(data)
    assert_refused(latprobe("report", path), 1, "truncated or damaged")

    version = subprocess.check_output(["perf", "--version"]).split()[-1]
    path.write_bytes(data.replace(version + b"\0", b"99.1".ljust(len(version) + 1, b"\0")))
    assert_refused(latprobe("report", path), 1, "newer perf", "perf 99.1 or later")
