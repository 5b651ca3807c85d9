"""A loaded rule set as its tool lists it: one rule per line, with variables expanded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from latprobe.host.netns import Namespace
from latprobe.lab.firewall.ruleset import Ruleset, RulesetKind, strip_comments
from latprobe.timeline.series import Array
from latprobe.timeline.sweep import PacketPath, RuleRange

_HOOKS: dict[PacketPath, set[str]] = {
    "input": {"ingress", "prerouting", "input"},
    "output": {"output", "postrouting", "egress"},
    "forward": {"ingress", "prerouting", "forward", "postrouting", "egress"},
}
_COUNTER_TAG = "latprobe-rule-"
# By kind and `tcp`. They match the test packets, and not ACKs, ICMP errors or MLD reports.
_COUNTER_MATCHES = {
    ("iptables", False): "-p udp",
    ("iptables", True): "-p tcp ! --tcp-flags SYN,PSH NONE",
    ("nftables", False): "meta l4proto udp",
    ("nftables", True): "tcp flags & (syn | psh) != 0",
}


@dataclass
class Chain:
    table: str  # for nftables, with the family first
    name: str
    hook: str | None = None
    declaration: str = ""  # nftables' `type ... hook ...` line
    rules: list[Rule] = field(default_factory=list)


@dataclass(frozen=True)
class Rule:
    index: int  # in the whole rule set
    line_index: int  # in the listing
    code: str  # without comments

    @property
    def targets(self) -> list[str]:
        return re.findall(r'(?<!\S)(?:-[jg]|jump|goto) "?([^\s,"]+)', self.code)


class Listing:
    def __init__(self, kind: RulesetKind, text: str) -> None:
        self.kind = kind
        self.text = text
        self.chains: dict[tuple[str, str], Chain] = {}
        self.rule_count = 0
        lines = strip_comments(kind, text).split("\n")
        parse = self._parse_iptables if kind == "iptables" else self._parse_nftables
        for chain, line_index in parse(lines):
            chain.rules.append(Rule(self.rule_count, line_index, lines[line_index].strip()))
            self.rule_count += 1

    def find_chains(self, path: PacketPath, ipv6: bool) -> list[Chain]:
        """Return the base chains on `path`, and all chains that they can jump to."""
        families = ("ip6 " if ipv6 else "ip ", "inet ", "netdev ")
        found = [
            chain
            for chain in self.chains.values()
            if chain.hook in _HOOKS[path]
            and (self.kind == "iptables" or chain.table.startswith(families))
        ]
        visited = {(chain.table, chain.name) for chain in found}
        for chain in found:  # grows while it is read
            for key in ((chain.table, name) for rule in chain.rules for name in rule.targets):
                if key in self.chains and key not in visited:
                    visited.add(key)
                    found.append(self.chains[key])
        return found

    def find_paths(self, ipv6: bool) -> list[PacketPath]:
        """Return the paths that have rules."""
        return [path for path in _HOOKS if any(c.rules for c in self.find_chains(path, ipv6))]

    def insert_counters(self, tcp: bool) -> str:
        """Return the rule set with a counting rule before each rule."""
        lines = self.text.split("\n")
        match = _COUNTER_MATCHES[self.kind, tcp]
        for chain in self.chains.values():
            if chain.table.startswith(("arp ", "bridge ")):
                continue
            for rule in chain.rules:
                tag = f"{_COUNTER_TAG}{rule.index}"
                if self.kind == "iptables":
                    counter = f"-A {chain.name} {match} -m comment --comment {tag}"
                else:
                    counter = f'{match} counter comment "{tag}"'
                lines[rule.line_index] = f"{counter}\n{lines[rule.line_index]}"
        return "\n".join(lines)

    def read_counters(self, namespace: Namespace, ipv6: bool) -> Array:
        """Return how many packets have reached each rule, under `insert_counters()`'s rules."""
        if self.kind == "iptables":
            text = namespace.run([_get_save_program(ipv6), "--counters"])
            pattern = rf'^\[(\d+):.* "?{_COUNTER_TAG}(\d+)"?$'
        else:
            text = namespace.run(["nft", "--terse", "list", "ruleset"])
            pattern = rf'counter packets (\d+) bytes \d+ comment "{_COUNTER_TAG}(\d+)"$'
        counts = np.zeros(self.rule_count, np.int64)
        for packet_count, index in re.findall(pattern, text, re.MULTILINE):
            counts[int(index)] = int(packet_count)
        return counts

    def find_unreached(self, is_reached: Array) -> list[RuleRange]:
        ranges = []
        for chain in self.chains.values():
            unreached = [not is_reached[rule.index] for rule in chain.rules]
            edges = np.flatnonzero(np.diff([0, *unreached, 0])).reshape(-1, 2).tolist()
            ranges += [RuleRange(chain.table, chain.name, start + 1, end) for start, end in edges]
        return ranges

    def _add_chain(self, table: str, name: str) -> Chain:
        return self.chains.setdefault((table, name), Chain(table, name))

    def _parse_iptables(self, lines: list[str]) -> Iterator[tuple[Chain, int]]:
        table = ""
        for line_index, line in enumerate(lines):
            if line.startswith("*"):
                table = line[1:]
            elif declaration := re.match(r":(\S+) (\S+)", line):
                name, policy = declaration.groups()
                self._add_chain(table, name).hook = None if policy == "-" else name.lower()
            elif line.startswith("-A "):
                yield self._add_chain(table, line.split()[1]), line_index

    def _parse_nftables(self, lines: list[str]) -> Iterator[tuple[Chain, int]]:
        table, chain = "", None
        for line_index, line in enumerate(lines):
            code = line.strip()
            if line.startswith("table "):
                table = " ".join(code.split()[1:3])
            elif line.startswith("\tchain "):
                chain = self._add_chain(table, code.split()[1])
            elif line.startswith("\t}"):
                chain = None
            elif chain and (hook := re.match(r"type \w+ hook (\w+)", code)):
                chain.hook, chain.declaration = hook[1], code
            elif chain and code not in ("", "}"):
                yield chain, line_index


def read_listing(ruleset: Ruleset, namespace: Namespace, ipv6: bool) -> Listing:
    argv = [_get_save_program(ipv6)] if ruleset.kind == "iptables" else ["nft", "list", "ruleset"]
    return Listing(ruleset.kind, namespace.run(argv))


def _get_save_program(ipv6: bool) -> str:
    return "ip6tables-save" if ipv6 else "iptables-save"
