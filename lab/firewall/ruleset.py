"""Reads a saved or pasted rule set, and refuses one that would act outside its namespace."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latprobe.host.errors import LatprobeError
from latprobe.host.machine import read_setting
from latprobe.lab.firewall import pasted

RulesetKind = Literal["iptables", "nftables"]

MAX_BYTES = 16 << 20
MAX_INTERFACES = 1000
INTERFACE_NAME = re.compile(r"\w[\w.-]{0,14}", re.ASCII)

_FORMAT_HINT = "give the output of `iptables-save`, `iptables -S` or `nft list ruleset`"
_COMMENT = rf"(?:comment|prefix)[ \t]+{pasted.QUOTED}|({pasted.QUOTED})"  # keeps group 1
_NAME = r'"[^"\n]{1,16}"|\$?[\w.*+-]+'
_OPERAND = rf"({_NAME}|\{{[^{{}}]*\}})"


@dataclass(frozen=True)
class _Syntax:
    signature: str  # the start of a line that only this kind of file has
    comments: str
    external_effects: str  # what acts beyond the network namespace
    logging: str


_SYNTAX: dict[RulesetKind, _Syntax] = {
    "iptables": _Syntax(
        signature=f"{pasted.IPTABLES_TABLE}|{pasted.IPTABLES_RULE}",
        comments=_COMMENT,
        external_effects=r'(?<!\S)"?(?:(?:-j|--j\w*)[ =]*"?(?:AUDIT|IDLETIMER|LED)(?![\w-])'
        r"|-M|--mod?\b|--modp\w*|--object-pinned)",
        logging=r"-j (?:LOG|TRACE)(?![\w-])",
    ),
    "nftables": _Syntax(
        signature=pasted.NFT_TABLE,
        comments=f"{_COMMENT}|#.*",
        external_effects=r'(?<![\w"@$.-])(?:include(?=\s*")|level audit\b)',
        logging=r'(?<![\w"@$.-])log(?![\w.-])',
    ),
}


@dataclass(frozen=True)
class Ruleset:
    name: str
    kind: RulesetKind
    text: str  # the loader's input
    line_numbers: list[int]  # in the file, of each line of `text`
    ipv6: bool | None  # None: unknown, or both versions
    devices: list[str]  # interfaces that must exist for it to load


def read_ruleset(path: Path) -> Ruleset:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise LatprobeError(f"{path} is over {MAX_BYTES >> 20} MiB", _FORMAT_HINT)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    content = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if "\0" in content:
        raise LatprobeError(f"{path} is not UTF-8 text", "save it as UTF-8")
    return parse_ruleset(path.name, content)


def parse_ruleset(name: str, content: str) -> Ruleset:
    lines = pasted.split_lines(content)
    kind = _detect_kind(name, lines)
    lines = (pasted.extract_iptables if kind == "iptables" else pasted.extract_nftables)(lines)
    text = "".join(f"{line.text}\n" for line in lines)
    line_numbers = [line.number for line in lines]
    code = strip_comments(kind, text)
    _reject_external_effects(name, code, line_numbers, _SYNTAX[kind])
    if kind == "nftables":
        devices = _find_devices(code)
        if len(devices) > MAX_INTERFACES:
            raise LatprobeError(f"{name} needs more than {MAX_INTERFACES:,} interfaces")
        return Ruleset(name, kind, text, line_numbers, None, devices)
    tables = re.findall(f"^{pasted.IPTABLES_TABLE}", text, re.MULTILINE)
    if len(set(tables)) < len(tables):
        raise LatprobeError(
            f"{name} holds a table twice, and the second would replace the first",
            "give the output of one `iptables-save` or one `ip6tables-save`",
        )
    return Ruleset(name, kind, text, line_numbers, _detect_ipv6(content, code), [])


def strip_comments(kind: RulesetKind, text: str) -> str:
    """Remove comments and log prefixes. The number of lines does not change."""
    return re.sub(_SYNTAX[kind].comments, lambda match: match[1] or "", text)


def _detect_kind(name: str, lines: list[pasted.Line]) -> RulesetKind:
    kinds = [
        kind
        for kind, syntax in _SYNTAX.items()
        if any(re.match(syntax.signature, line.text) for line in lines)
    ]
    if len(kinds) != 1:
        found = "both iptables and nftables rules" if kinds else "no iptables or nftables table"
        raise LatprobeError(f"{name} holds {found}", _FORMAT_HINT)
    return kinds[0]


def _reject_external_effects(
    name: str, code: str, line_numbers: list[int], syntax: _Syntax
) -> None:
    found = re.search(syntax.external_effects, code)
    if not found and read_setting("/proc/sys/net/netfilter/nf_log_all_netns") == "1":
        found = re.search(syntax.logging, code)
    if found:
        line_number = line_numbers[code.count("\n", 0, found.start())]
        raise LatprobeError(
            f"{name}, line {line_number}: `{found[0]}` reaches outside the private network",
            _FORMAT_HINT if found[0] == "include" else "remove that rule from a copy of the file",
        )


def _find_devices(code: str) -> list[str]:
    """Return the interfaces that nftables resolves to an index, through variables and sets."""
    variables = dict(re.findall(rf"\b(?:re)?define +(\w+) *= *{_OPERAND}", code))
    operands = re.findall(rf"\b(?:[io]if|devices?) +(?:[!=]?= *|vmap +)?{_OPERAND}", code)
    operands += re.findall(
        rf"\b(?:type iface_index|typeof (?:meta )?[io]if)\b[^{{}}]*?elements *= *{_OPERAND}", code
    )
    names: dict[str, None] = {}
    for operand in operands:  # grows while it is read
        for item in operand.strip("{}").split(","):
            if match := re.match(_NAME, item.strip()):
                if match[0].startswith("$"):
                    operands.append(variables.pop(match[0][1:], ""))
                else:
                    names[match[0].strip('"')] = None
    keywords = ("lo", "set", "oif", "oifname", "exists", "missing", "eq", "ne")
    return [name for name in names if name not in keywords and INTERFACE_NAME.fullmatch(name)]


def _detect_ipv6(content: str, code: str) -> bool | None:
    if generator := re.search(r"Generated by ip(6?)tables", content):
        return bool(generator[1])
    if re.search(r" -[sd] [0-9a-f]*:|icmp6|ipv6-icmp|--to-\w+ (?:\[|[0-9a-f]*:\w*:)", code):
        return True
    return True if re.search(r"ip6tables\S* (?:-t \w+ )?-S", content) else None
