import html
import json
import os
import re
import subprocess
import textwrap
from copy import replace
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from latprobe.host.errors import LatprobeError
from latprobe.timeline.hardware import Link
from latprobe.topology import listing
from tests.support.cli import assert_refused, latprobe, report
from tests.topology.listings import (
    DUMPED,
    SWITCHED,
    SWITCHED_DUMP,
    config_space,
    described,
    dump,
    entry,
)

SAMPLES = Path(os.environ.get("LATPROBE_SAMPLES", "/nonexistent"), "lspci")
MANIFEST = json.loads((SAMPLES / "MANIFEST.json").read_text()) if SAMPLES.exists() else []


def wrap_words(text, width):
    wrapper = textwrap.TextWrapper(width, expand_tabs=False, replace_whitespace=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def run_filter(text, *argv):
    return subprocess.run(argv, input=text, capture_output=True, text=True, check=True).stdout


REFORMATS = {
    "html": html.escape,
    "html twice": lambda text: html.escape(html.escape(text)),
    "html page": lambda text: f"<pre>{html.escape(text)}</pre>".replace("\n", "<br>\n"),
    **{
        f"{name} {width}": partial(wrap, width=width)
        for width in (72, 80)
        for name, wrap in {
            "textwrap": wrap_words,
            "quoted textwrap": lambda text, width: re.sub(r"(?m)^", "> ", wrap_words(text, width)),
            "fold": lambda text, width: run_filter(text, "fold", f"-w{width}"),
            "fold -b": lambda text, width: run_filter(text, "fold", "-b", f"-w{width}"),
            "fold -s": lambda text, width: run_filter(text, "fold", "-s", f"-w{width}"),
            "fmt": lambda text, width: run_filter(text, "fmt", "-s", f"-w{width}"),
        }.items()
    },
}
PASTES = {
    **REFORMATS,
    "prose without an empty line": lambda text: text.rstrip() + "\nAny ideas?\n",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "prompts": lambda text: f"me@box:~$ sudo lspci -vv\n{text}me@box:~$ cat x\nNUMA node: 7\n",
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(text, "> ", lambda _: True),
    "fenced": lambda text: f"Here:\n```\n{text.strip()}\n```\nThanks\n",
    "mailed": lambda text: f"Hello,\n\n{text}Thanks\n",
    "flush left": lambda text: re.sub(r"(?m)^\t+", "", text),
    "web spaces": lambda text: text.expandtabs().replace("  ", " \xa0"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "wrapped": lambda text: text.replace(", Width", ",\nWidth").replace(", sub", ",\nsub"),
    "coloured": lambda text: text.replace("LnkSta", "\x1b[01;31m\x1b[KLnkSta\x1b[m\x1b[K"),
    "stripped": str.strip,
    "twice": lambda text: text + text,
    "summary first": lambda text: "".join(re.findall(r"(?m)^..:..\..*\n", text)) + text,
}


@pytest.mark.parametrize("sample", MANIFEST, ids=lambda sample: sample["file"])
def test_real_files(sample):
    nics, _, notes = described((SAMPLES / sample["file"]).read_bytes())
    assert len(nics) == sample["ethernet_functions"]
    assert not any("cut short" in note for note in notes)

    def best(link):
        return link and {"speed_gts": link.max_speed_gts, "width": link.max_width}

    for expected in sample["expect"]:
        nic = next(nic for nic in nics if nic.bdf == expected["bdf"])
        link = nic.link
        assert expected == {
            "bdf": nic.bdf,
            "name": nic.name,
            "chain": nic.path,
            "chain_port_types": [bridge.pcie_type for bridge in nic.bridges],
            "pcie_type": nic.pcie_type,
            "link_now": link and {"speed_gts": link.speed_gts, "width": link.width},
            "link_capable": best(link),
            "parent_link_capable": best(nic.bridges[-1].link) if nic.bridges else None,
            "downgraded": link and link.downgraded,
            "aspm": link and link.aspm,
            "numa_node": nic.numa_node,
        }


def test_text_from_stdin():
    (nic,) = report("topo", "--from", "-", input=SWITCHED)["nics"]
    assert nic["path"] == ["0000:00:02.0", "0000:01:00.0", "0000:02:00.0"]
    assert (nic["bdf"], nic["numa_node"], nic["interrupt_mode"]) == ("0000:03:00.0", 1, "MSI-X")
    assert nic["link"] == {
        "speed_gts": 8,
        "width": 16,
        "max_speed_gts": 16,
        "max_width": 16,
        "downgraded": True,
        "aspm": "disabled",
        "l1_exit": "<16us",
        "l1_substates": None,
    }


def test_hex_dump():
    (nic,), _, _ = described(DUMPED)
    assert (nic.path, nic.bridges[0].pcie_type) == (["0000:00:02.0"], "Root Port")
    assert replace(nic.link, l1_exit=None) == Link(
        speed_gts=8, width=4, max_speed_gts=8, max_width=8, downgraded=True, aspm="L1"
    )
    assert "82574L" in nic.name


def test_spellings_of_pciutils_2():
    (nic,), _, _ = described(
        "04:00.0 Class 0200: 8086:108c (rev 03)\n"
        "\tCapabilities: [d0] Message Signalled Interrupts: Mask- 64bit+ Queue=0/0 Enable+\n"
        "\tCapabilities: [e0] Express Endpoint IRQ 0\n"
        "\t\tDevice: Latency L0s <512ns, L1 <8us\n"
        "\t\tLink: Supported Speed 2.5Gb/s, Width x4, ASPM L0s L1, Port 0\n"
        "\t\tLink: Latency L0s <128ns, L1 <64us\n"
        "\t\tLink: ASPM L0s Enabled RCB 64 bytes CommClk+ ExtSynch-\n"
        "\t\tLink: Speed 2.5Gb/s, Width x1\n\n"
    )
    assert (nic.pcie_type, nic.interrupt_mode) == ("Endpoint", "MSI")
    assert list(asdict(nic.link).values()) == [2.5, 1, 2.5, 4, True, "L0s", "<64us", None]


def test_domains_keep_their_buses_apart():
    text = "".join(
        entry(f"{domain}:00:{slot}.0", "Root Port", buses=(1, 1)) + entry(f"{domain}:01:00.0")
        for domain, slot in [("0000", "01"), ("10000", "02")]
    )
    assert [nic.path for nic in described(text)[0]] == [["0000:00:01.0"], ["10000:00:02.0"]]


def test_virtual_function_on_a_later_bus():
    text = entry("00:02.0", "Root Port", buses=(1, 2)) + entry("01:00.0")
    (_, nic), findings, notes = described(text + entry("02:10.0", now="unknown, Width x0"))
    assert (nic.path, nic.link.downgraded, findings, notes) == (["0000:00:02.0"], None, [], [])


def test_missing_bridges_are_not_taken_for_none():
    (nic,), findings, notes = described(entry("03:00.0", now="8GT/s, Width x4"))
    assert not nic.path_complete
    assert "may lack bridges" in notes[0]
    assert "cannot be told" in findings[0].evidence


@pytest.mark.parametrize("text", [SWITCHED, DUMPED], ids=["text", "hex"])
@pytest.mark.parametrize("paste", PASTES)
def test_pastes_read_alike(text, paste):
    assert described(PASTES[paste](text)) == described(text)


@pytest.mark.parametrize("sample", MANIFEST, ids=lambda sample: sample["file"])
def test_reformatted_real_files(sample):
    text = (SAMPLES / sample["file"]).read_text(errors="replace")
    expected = described(text)
    for name, reformat in REFORMATS.items():
        assert described(reformat(text)) == expected, name


LONG_NAME = "Intel Corporation 82599ES 10-Gigabit SFI/SFP+ Network Connection for Acme & Co"


@pytest.mark.parametrize("reformat", REFORMATS)
@pytest.mark.parametrize("revision", ["", " (rev 01)"])
def test_long_names_survive_reformatting(reformat, revision):
    port_title = "PCI bridge: Intel Corporation Cannon Lake Mobile Platform Root Port for PCH"
    nic_title = f"Ethernet controller: {LONG_NAME}{revision}"
    verbose = entry("00:02.0", "Root Port", buses=(1, 1), title=port_title)
    verbose += entry("01:00.0", title=nic_title)
    (nic,), findings, _ = described(REFORMATS[reformat](verbose))
    assert (nic.name, [found.kind for found in findings]) == (LONG_NAME + revision, ["chipset"])
    (nic,), _, notes = described(REFORMATS[reformat](f"01:00.0 {nic_title}\n"))
    assert nic.name == LONG_NAME + revision
    assert not any("cut short" in note for note in notes)


@pytest.mark.parametrize("options", [["-vv"], ["-nnvv", "-D"], ["-v"], ["-xxx"]])
@pytest.mark.parametrize("path_option", ["-P", "-PP"])
def test_path_options_give_the_same_answer(options, path_option):
    lspci = ["lspci", "-F", "/dev/stdin", *options]
    text = run_filter(SWITCHED_DUMP, *lspci, path_option)
    assert "00:02.0/" in text
    assert described(text) == described(run_filter(SWITCHED_DUMP, *lspci))
    assert described(text)[0][0].bdf == "0000:03:00.0"


def test_path_without_bus_numbers_identifies_the_nic():
    (nic,), _, _ = described(run_filter(SWITCHED_DUMP, "lspci", "-F", "/dev/stdin", "-P"))
    assert nic.bdf == "0000:00:02.0/00.0/01.0/00.0"
    assert nic.path == ["0000:00:02.0", "0000:00:02.0/00.0", "0000:00:02.0/00.0/01.0"]


@pytest.mark.parametrize("prose", ["\nSecond machine\n", "Thanks\n", "\n2 ports fail", "\nA\n\nB"])
def test_prose_after_a_plain_list_is_not_a_cut(prose):
    text = "00:01.0 PCI bridge: Acme Port\n"
    text += "01:00.0 Ethernet controller: Intel Corporation I210 Gigabit Network Connection\n"
    assert described(text + prose) == described(text)
    assert "cut short" in described(text + "02:00.0 Ether")[2][0]


def test_prose_directly_after_a_device_without_a_driver_is_not_a_cut():
    text = SWITCHED[: SWITCHED.rindex("\tKernel")]
    assert described(text + "Any ideas?\n") == described(text + "\n")


def test_a_cut_never_changes_a_fact():
    whole = asdict(described(SWITCHED)[0][0].link)
    for end in range(SWITCHED.rindex("NIC"), SWITCHED.rindex("Kernel")):
        (nic,), _, notes = described(SWITCHED[:end])
        assert any("cut short" in note for note in notes), SWITCHED[:end]
        assert all(v in (None, whole[key]) for key, v in asdict(nic.link or Link()).items())


def test_a_cut_dump_says_so():
    (nic,), _, notes = described(DUMPED[: DUMPED.rindex("50: ") + 10])
    assert nic.link is None
    assert "cut short" in notes[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n", "is empty"),
        ("hello\n", "not lspci output"),
        (SWITCHED.encode("utf-16"), "UTF-16"),
        ("-[0000:00]-+-00.0\n", "lspci -t"),
        ('00:19.0 "Ethernet controller" "Intel Corporation"\n', "lspci -m"),
        (SWITCHED[:300], "cut short"),
        (entry("00:02.0", buses=(1, 1)), "no NIC"),
        (SWITCHED + entry("03:00.0"), "twice"),
        (entry("03:00.0") + "\t\tLnkSta:\tSpeed 5GT/s, Width x1\n\n", "grep"),
        ("\n" + "x" * (listing.MAX_LINE_LENGTH + 1), "line 2"),
        ("\n" * (listing.MAX_LINES + 1), "lines"),
        ("00:00.0 a: b\n" * (listing.MAX_ENTRIES + 1), "more than 16,384"),
        (
            "".join(entry(f"{n:02x}:00.0", buses=(n + 1, 99)) for n in range(40))
            + entry("28:00.0"),
            "deep",
        ),
    ],
    ids=lambda value: value if len(value) < 17 else "",
)
def test_refusals_name_the_cause(content, words):
    with pytest.raises(LatprobeError, match=f"^FILE .*{words}"):
        described(content)


def test_command_line_errors():
    assert_refused(latprobe("topo", "--from", "/dev/zero"), 1, "64 MiB")
    assert_refused(latprobe("topo", "eth0", "--from", "-", input=SWITCHED), 2, "0000:03:00.0")


def test_names_stay_text():
    text = entry("00:03.0", title="Ethernet controller: [bold]Acme\x1b]0;x\x07")
    assert "[bold]Acme\\x1b]0;x\\x07" in latprobe("topo", "--from", "-", input=text).stdout


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(SWITCHED)), st.integers(0, 200), st.text(max_size=4))))
def test_damaged_text_is_read_or_refused(edits):
    text = SWITCHED
    for at, length, inserted in edits:
        text = text[:at] + inserted + text[at + length :]
    try:
        nics, _, _ = described(text)
    except LatprobeError as error:
        assert error.fix
    else:
        assert all(nic.bdf not in nic.path for nic in nics)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.lists(st.binary(min_size=256, max_size=256), max_size=8))
def test_any_bytes_in_other_dumps_leave_a_nic_alone(spaces):
    others = [dump(f"0001:00:{n:02x}.0", space) for n, space in enumerate(spaces)]
    nics, _, _ = described("".join(others) + dump("00:03.0", config_space(now=(2, 4))))
    assert (nics[-1].bdf, nics[-1].link.speed_gts, nics[-1].link.width) == ("0000:00:03.0", 5, 4)
