"""Finds the interface names that a path's rules match, as candidates for the test packets."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from itertools import product
from typing import Literal

from latprobe.host.errors import UsageError
from latprobe.lab.firewall.listing import Listing
from latprobe.lab.firewall.router import Interfaces
from latprobe.lab.firewall.ruleset import INTERFACE_NAME
from latprobe.lab.network import LEFT, RIGHT
from latprobe.timeline.sweep import PacketPath

Direction = Literal["input", "output"]

MAX_CANDIDATES = 8  # for each path; each needs its own network

_OPERAND = r'("[^"]*"(?: \. "[^"]*")*|\{[^{}]*\}|@[\w./-]+)'
_NFT_KEYS = {
    "input": r"(?:\biif(?:name)?|hook ingress devices?)",
    "output": r"(?:\boif(?:name)?|hook egress devices?)",
}


def check_names(input_name: str | None, output_name: str | None) -> None:
    for option, name in (("--in", input_name), ("--out", output_name)):
        if name is not None and (name == "lo" or not INTERFACE_NAME.fullmatch(name)):
            raise UsageError(f"the test interface cannot be named {name!r}", f"try {option} eth0")
    if input_name and input_name == output_name:
        raise UsageError(f"--in and --out are both {input_name}", "leave out --out")


def _expand_wildcards(input_pattern: str, output_pattern: str) -> Interfaces:
    """Return matching names, which differ if either pattern allows it."""
    choices = (
        Interfaces(input_pattern.replace("*", first), output_pattern.replace("*", second))
        for first, second in ("00", "01", "10")
    )
    return max(choices, key=lambda names: names.input != names.output)


class InterfaceUsage:
    """The name patterns on one path, weighted by the number of rules that each one guards."""

    def __init__(self, listing: Listing, path: PacketPath, ipv6: bool) -> None:
        self._listing = listing
        self._path = path
        self._weights: dict[Direction, Counter[str]] = {"input": Counter(), "output": Counter()}
        self._pair_weights: Counter[tuple[str, str]] = Counter()
        self._sets = dict(
            re.findall(
                r"^\t(?:set|map) (\S+) \{\n\t\ttype[^\n]*(?:ifname|iface_index|[io]if)([^}]*)",
                listing.text,
                re.MULTILINE,
            )
        )
        for chain in listing.find_chains(path, ipv6):
            self._add(chain.declaration, len(chain.rules))
            for rule in chain.rules:
                targets = (listing.chains.get((chain.table, name)) for name in rule.targets)
                self._add(rule.code, 1 + sum(len(target.rules) for target in targets if target))

    def get_patterns(self, direction: Direction) -> list[str]:
        return [pattern for pattern, _ in self._weights[direction].most_common()]

    def matches(self, direction: Direction, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._weights[direction])

    def list_candidates(self, input_name: str | None, output_name: str | None) -> list[Interfaces]:
        """Return the interfaces to try, by descending weight. A given name is always used."""
        inputs = [input_name] if input_name else self.get_patterns("input")[:MAX_CANDIDATES]
        outputs = [output_name] if output_name else self.get_patterns("output")[:MAX_CANDIDATES]
        # The default names stand for all interfaces that no rule names.
        inputs = [LEFT] if self._path == "output" else inputs + [LEFT] * (not input_name)
        outputs = [RIGHT] if self._path == "input" else outputs + [RIGHT] * (not output_name)

        def get_weight(pair: tuple[str, str]) -> int:
            weight = self._weights["input"][pair[0]] + self._weights["output"][pair[1]]
            return weight + self._pair_weights[pair]

        pairs = sorted(product(inputs, outputs), key=get_weight, reverse=True)
        names = (_expand_wildcards(*pair) for pair in pairs)
        candidates = [name for name in dict.fromkeys(names) if name.input != name.output]
        if not candidates:
            raise UsageError(f"{LEFT} and {RIGHT} are reserved names", "choose another interface")
        return candidates[: MAX_CANDIDATES - 1] + candidates[MAX_CANDIDATES - 1 :][-1:]

    def _add(self, code: str, weight: int) -> None:
        inputs, outputs = self._find_patterns(code, "input"), self._find_patterns(code, "output")
        self._weights["input"].update(dict.fromkeys(inputs, weight))
        self._weights["output"].update(dict.fromkeys(outputs, weight))
        pairs = product(inputs[:MAX_CANDIDATES], outputs[:MAX_CANDIDATES])
        self._pair_weights.update(dict.fromkeys(pairs, weight))

    def _find_patterns(self, code: str, direction: Direction) -> list[str]:
        if self._listing.kind == "iptables":
            names = re.findall(rf" -{direction[0]} (\S+)", code)
            patterns = [re.sub(r"\+$", "*", name) for name in names]
        else:
            # The operand follows the rest of a concatenation, and an operator.
            key = rf"{_NFT_KEYS[direction]}(?: \.(?: [a-z0-9]+)+?)* (?:!= |= |v?map )?{_OPERAND}"
            operands = (self._sets.get(text[1:], text) for text in re.findall(key, code))
            patterns = [name for text in operands for name in re.findall(r'"([^"]*)"', text)]
            if "hook" in code:  # some nft versions do not quote a device list
                patterns += re.findall(r"[\w.-]+", " ".join(re.findall(key, code)))
        return [p for p in patterns if p != "lo" and INTERFACE_NAME.fullmatch(p.replace("*", "0"))]
