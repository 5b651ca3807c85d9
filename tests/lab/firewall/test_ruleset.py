import html
import textwrap
from pathlib import Path

import pytest

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.netns import Namespace
from latprobe.lab.firewall import ruleset as ruleset_module
from latprobe.lab.firewall.listing import read_listing
from latprobe.lab.firewall.loading import load_ruleset
from latprobe.lab.firewall.ruleset import MAX_BYTES, parse_ruleset, read_ruleset

SAMPLES = Path(__file__).with_name("samples")
INPUT_CHAIN = "table ip t {{\nchain c {{\ntype filter hook input priority 0\n{}\n}}\n}}\n"


def quote_in_mail(text, prefix="> "):
    quoted = "".join(f"{prefix}{line}\n" for line in text.splitlines())
    original = f"{prefix}Hi, this is slow:\n{quoted}{prefix}Thanks\n"
    return f"On Monday, Ana wrote:\n{original}\nIs it?\n-- \nBo"


def wrap_lines(text):
    options = {"expand_tabs": False, "replace_whitespace": False, "break_on_hyphens": False}
    return "\n".join(
        line if line.startswith("#") else textwrap.fill(line, 64, **options)
        for line in text.splitlines()
    )


ENCODINGS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "indented": lambda text: "".join(f"    {line} \n" for line in text.splitlines()),
    "no last newline": str.rstrip,
    "web page": lambda text: "```sh\n" + text.replace(" ", "\xa0") + "```\n",
    "prompts": lambda text: f"root@gw:~# nft list ruleset\n{text}root@gw:~# ",
    "sudo": lambda text: f"[me@gw ~]$ sudo iptables-save -c\n[sudo] password for me:\n{text}$",
    "coloured": lambda text: f"\x1b[01;32mme@gw\x1b[00m:~$ sudo cat /etc/rules\n{text}",
    "prose": lambda text: f"These are my rules:\n\n{text}\nWhy do they drop so much?\n",
    "mail": quote_in_mail,
    "mail, twice": lambda text: quote_in_mail(text, "> > "),
    "mail, no space": lambda text: quote_in_mail(text, ">>"),
    "mail, inline reply": lambda text: quote_in_mail(text).replace("\n>", "\n\nOK.\n\n>", 6),
    "mail archive": lambda text: html.escape(quote_in_mail(text)),
    "wrapped": wrap_lines,
    "wrapped mail": lambda text: quote_in_mail(wrap_lines(text)),
}


def list_rules(text, *commands):
    """Load `text` with the tool alone, and return what `commands` then print."""
    loader = ["iptables-restore"] if "COMMIT" in text else ["nft", "-f", "-"]
    with Namespace.create() as namespace:
        namespace.configure(*(f"link add name {n} type veth" for n in ("eth0", "eth1", "wg0")))
        namespace.run(loader, text)
        return "".join(namespace.run(command.split()) for command in commands)


def load_and_list(ruleset):
    with Namespace.create() as namespace:
        load_ruleset(ruleset, namespace, bool(ruleset.ipv6))
        return read_listing(ruleset, namespace, bool(ruleset.ipv6))


def remove_comment_lines(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def get_error(text):
    with pytest.raises(LatprobeError) as caught:
        load_and_list(parse_ruleset("mine", text))
    return caught.value


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("sample", "command", "rule_count"),
    [("server.rules", "iptables-save", 7), ("server.nft", "nft list ruleset", 6)],
)
def test_pasted_file_loads_like_the_clean_one(sample, command, rule_count, encoding, tmp_path):
    clean = (SAMPLES / sample).read_text()
    path = tmp_path / "rules.txt"
    path.write_bytes(ENCODINGS[encoding](clean).encode())
    listing = load_and_list(read_ruleset(path))
    assert remove_comment_lines(listing.text) == remove_comment_lines(list_rules(clean, command))
    assert listing.rule_count == rule_count


def test_utf16_file_is_read(tmp_path):
    (tmp_path / "rules").write_text((SAMPLES / "server.nft").read_text(), "utf-16")
    assert load_and_list(read_ruleset(tmp_path / "rules")).rule_count == 6


@pytest.mark.parametrize("encoding", ["indented", "mail", "wrapped mail", "prose"])
@pytest.mark.parametrize("tables", ["filter", "nat", "filter nat mangle raw", "raw mangle filter"])
def test_iptables_s_output_loads_into_its_tables(tables, encoding):
    rules = {
        "filter": (SAMPLES / "server.rules").read_text(),
        "nat": "*nat\n-A POSTROUTING -s 10.0.0.0/8 -j ACCEPT\nCOMMIT\n",
        "mangle": "*mangle\n-A FORWARD -j MARK --set-mark 1\nCOMMIT\n",
        "raw": "*raw\n-A OUTPUT -p udp -j ACCEPT\nCOMMIT\n",
    }
    clean = "".join(rules[table] for table in tables.split())
    printed = list_rules(clean, *(f"iptables -t {table} -S" for table in tables.split()))
    listing = load_and_list(parse_ruleset("mine", ENCODINGS[encoding](printed)))
    expected = list_rules(clean, "iptables-save")
    assert sorted(remove_comment_lines(listing.text)) == sorted(remove_comment_lines(expected))


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("-A INPUT -j DROP\n", "filter"),
        ("-A POSTROUTING -j MASQUERADE\n", "nat"),
        ("$ sudo iptables -t raw -S OUTPUT\n-P OUTPUT ACCEPT\n-A OUTPUT -j DROP\n", "raw"),
    ],
)
def test_table_of_a_single_chain_is_inferred(text, table):
    chains = load_and_list(parse_ruleset("mine", text)).chains.values()
    assert [chain.table for chain in chains if chain.rules] == [table]


@pytest.mark.parametrize("flags", ["owner", "owner,persist", "owner, persist;"])
def test_table_outlives_the_loader_despite_its_flags(flags):
    text = INPUT_CHAIN.format("accept").replace("{", f"{{ # progname firewalld\nflags {flags}", 1)
    assert load_and_list(parse_ruleset("mine", text)).rule_count == 1


def test_interfaces_in_variables_and_sets_are_created():
    variables = 'define A = wan0\ndefine ALL = { $A,\n"lan0" }\n'
    ports = 'table ip u {\nset ports {\ntype iface_index\nelements = { "dmz0" }\n}\n}\n'
    ruleset = parse_ruleset("mine", variables + INPUT_CHAIN.format("iif $ALL accept") + ports)
    assert sorted(ruleset.devices) == ["dmz0", "lan0", "wan0"]
    assert load_and_list(ruleset).rule_count == 1


def test_ipv6_is_detected_without_the_header():
    ruleset = parse_ruleset("mine", "*filter\n-A INPUT -s 2001:db8::/32 -j DROP\nCOMMIT\n")
    assert (ruleset.ipv6, load_and_list(ruleset).rule_count) == (True, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$ iptables-save\n*filter\n\n-A INPUT --oops\nCOMMIT\n", ["--oops", "line: 4"]),
        ("Hello\n\n-P INPUT DROP\n-A INPUT --oops\n", ["--oops", "line: 4"]),
        ("$ nft list ruleset\n" + INPUT_CHAIN.format("tcp dprt 1"), ["mine:5:", "syntax error"]),
        (INPUT_CHAIN.format("jump missing"), ["mine:4:", "correct that line"]),
        (INPUT_CHAIN.format("ip saddr @missing drop"), ["mine:4:", "correct that line"]),
        (INPUT_CHAIN.format('counter name "missing"'), ["mine:4:", "correct that line"]),
        ("add table ip t\nadd rule ip t missing accept\n", ["mine:2:", "correct that line"]),
        ("*filter\n-A INPUT -j ACCEPT\n", ["COMMIT"]),
        ("*filter\n-A MISSING -j ACCEPT\nCOMMIT\n", ["line 2"]),
        ("*filter\n-A INPUT -m set --match-set bad src\nCOMMIT\n", ["line: 2", "ipsets"]),
        ("", ["no iptables or nftables table"]),
        ("*filter\nCOMMIT\n*filter\nCOMMIT\n", ["twice"]),
        ("*filter\nCOMMIT\ntable ip t {\n}\n", ["both"]),
    ],
)
def test_invalid_file_is_not_blamed_on_the_kernel(text, words):
    error = get_error(text)
    message = f"{error.cause}\n{error.fix}"
    assert all(word in message for word in words), message
    assert not isinstance(error, UnsupportedError), message


@pytest.mark.parametrize(
    "text",
    [
        'table inet t {\n\tct helper video {\n\t\ttype "rtsp" protocol tcp\n\t}\n}\n',
        "*raw\n-A PREROUTING -p tcp --dport 554 -j CT --helper rtsp\nCOMMIT\n",
    ],
)
def test_missing_kernel_feature_is_named(text):
    """No mainline kernel has this helper; OpenWrt's does."""
    error = get_error(text)
    assert isinstance(error, UnsupportedError)
    assert "lacks the conntrack helper rtsp (module nf_conntrack_rtsp)" in error.cause


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('flush ruleset\ninclude "more.nft"\n', 2),
        (INPUT_CHAIN.format("log level audit"), 4),
        ("*filter\n-A INPUT -j IDLETIMER --timeout 1 --label x\nCOMMIT\n", 2),
        ("*filter\n-A INPUT -m comment --comment #1 --jump LED\nCOMMIT\n", 2),
        ("*filter\n\n-A INPUT --modprobe=true\nCOMMIT\n", 3),
    ],
)
def test_what_would_act_outside_the_namespace_is_never_loaded(text, line):
    with pytest.raises(LatprobeError, match=f"line {line}: .* outside the private network"):
        parse_ruleset("mine", text)


def test_logging_is_refused_only_where_it_would_reach_the_machines_log(monkeypatch):
    text = INPUT_CHAIN.format('log prefix "in: "')
    monkeypatch.setattr(ruleset_module, "read_setting", lambda path: "0")
    assert parse_ruleset("mine", text).kind == "nftables"
    monkeypatch.setattr(ruleset_module, "read_setting", lambda path: "1")
    with pytest.raises(LatprobeError, match="line 4"):
        parse_ruleset("mine", text)


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"\x7fELF\0\0", "not UTF-8"), (b"#" * (MAX_BYTES + 1), "16 MiB")],
    ids=["binary", "huge"],
)
def test_other_files_are_refused(data, words, tmp_path):
    (tmp_path / "rules").write_bytes(data)
    with pytest.raises(LatprobeError, match=words):
        read_ruleset(tmp_path / "rules")
