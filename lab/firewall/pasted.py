"""Recovers the rules from text that was pasted from a terminal, a web page or mail."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

QUOTED = r'"(?:[^"\\\n]|\\.)*"'
IPTABLES_TABLE = r"\*(?:filter|nat|mangle|raw|security)$"
IPTABLES_RULE = r"(?:\[\d+:\d+\] *)?(?:-[AINP]|--append|--insert|--new-chain|--policy) +\S"
NFT_TABLE = r"(?:(?:add |create )?table +\w[\w./ -]*(?:[{;].*)?$|flush ruleset\b|include +\")"

_PROMPT = r"(?:\(\S+\) )?(?:\[[^\]]{1,200}\]|[\w.-]{1,64}@[^$#%]{1,200}|[\w~/.-]{0,64})[$#%>❯]"  # noqa: RUF001
_COMMAND = r"(?:sudo )?(?:\S*/)?(?:nft|ip6?tables[\w-]*|cat)(?: .*)?"
_TERMINAL_LINE = re.compile(rf"#.*|```\w*|\[sudo\] .*|{_PROMPT} ?(?:{_COMMAND})?|{_COMMAND}")
_MAIL_QUOTE = re.compile(r"(?:[ \t]*>)+ ?")
_MIN_WRAP_COLUMN = 60
_NFT_COMMAND = re.compile(
    r"(?:table|chain|define|redefine|undefine|include|add|create|insert|replace|delete|destroy"
    r"|flush) |.*[{}]|[a-z].* (?:accept|drop|reject|counter|masquerade|(?:jump|goto) \S+);?$"
)
_TABLES_BY_CHAINS = {
    frozenset({"PREROUTING", "OUTPUT"}): "raw",
    frozenset({"PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"}): "nat",
    frozenset({"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}): "mangle",
}
_TABLES_BY_CONTENT = {
    r"-j (?:[DS]NAT|MASQUERADE|REDIRECT|NETMAP)(?!\S)": "nat",
    r"-j (?:NOTRACK|CT)(?!\S)": "raw",
    r"(?m)^-[AIP] (?:PRE|POST)ROUTING ": "mangle",
}


@dataclass
class Line:
    number: int  # in the file, from 1
    text: str  # stripped; empty for a prompt or a comment
    original: str = ""  # with its indentation, without mail quoting


def split_lines(content: str) -> list[Line]:
    """Remove colours, HTML escapes, mail quoting, prompts and comment lines."""
    content = re.sub(r"\x1b\[[\d;]*m", "", content)
    if '"' not in content:  # otherwise an entity is part of a rule's comment
        content = re.sub(
            r"&(?:quot|[gl]t|amp|nbsp|#\d{2,3});", lambda m: html.unescape(m[0]), content
        )
    content = re.sub(r"(?m)^(?:&gt; ?)+", "> ", content).replace("\xa0", " ")
    originals = _remove_mail_quoting(re.split(r"\r*\n|\r", content))
    return [
        Line(number, "" if _TERMINAL_LINE.fullmatch(line.strip()) else line.strip(), line)
        for number, line in enumerate(originals, 1)
    ]


def _remove_mail_quoting(lines: list[str]) -> list[str]:
    """If the rules are quoted, the unquoted lines are the reply; and the reverse."""
    quotes = [_MAIL_QUOTE.match(line) for line in lines]
    unquoted = [
        line[quote.end() :] if quote else line for line, quote in zip(lines, quotes, strict=True)
    ]
    start = re.compile(f"{IPTABLES_TABLE}|{IPTABLES_RULE}|{NFT_TABLE}")
    is_quoted = next(
        (bool(q) for line, q in zip(unquoted, quotes, strict=True) if start.match(line.strip())),
        False,
    )
    for index, quote in enumerate(quotes):
        # Some mail clients wrap a quoted line without quoting the remainder.
        is_remainder = (
            is_quoted
            and 0 < index < len(lines) - 1
            and quotes[index - 1]
            and quotes[index + 1]
            and _is_wrapped(lines[index - 1], lines[index])
        )
        if bool(quote) != is_quoted and not is_remainder:
            unquoted[index] = ""
    return unquoted


def _is_wrapped(previous: str, line: str) -> bool:
    """Return True if the first word of `line` would not have fitted on the previous line."""
    words = line.split(maxsplit=1)
    return bool(words) and len(previous.expandtabs()) + len(words[0]) >= _MIN_WRAP_COLUMN


def extract_nftables(lines: list[Line]) -> list[Line]:
    """Drop the prose around the tables, join wrapped rules and remove process ownership."""
    kept: list[Line] = []
    depth, body_indent, previous = 0, 0, Line(0, "")
    for line in lines:
        code = re.sub(rf"{QUOTED}|#.*", "", line.text)
        is_continued = previous.text.endswith("\\")
        if not line.text or (depth <= 0 and not is_continued and not _NFT_COMMAND.match(line.text)):
            previous = Line(line.number, "")
            continue
        # In a listing, every line inside a chain is indented deeper than its table.
        if depth == 1 and previous.text.endswith("{"):
            body_indent = _get_indent(line)
        if (
            depth >= 2
            and previous.text
            and not is_continued
            and _get_indent(line) < min(body_indent, _get_indent(kept[-1]))
            and not line.text.startswith("}")
            and _is_wrapped(previous.original, line.text)
        ):
            kept[-1].text += f" {line.text}"
        else:
            kept.append(Line(line.number, line.text, line.original))
        depth += code.count("{") - code.count("}")
        previous = line
    for line in kept:
        line.text = re.sub(
            rf"{QUOTED}|\bflags +((?:(?:owner|persist|dormant)\b[ ,]*)+)", _keep_dormant, line.text
        )
    return kept


def _get_indent(line: Line) -> int:
    expanded = line.original.expandtabs()
    return len(expanded) - len(expanded.lstrip())


def _keep_dormant(match: re.Match[str]) -> str:
    """A table with `flags owner` is deleted when nft exits, and older nft rejects `persist`."""
    if match[1] is None:
        return match[0]
    return "flags dormant " if "dormant" in match[1] else ""


def extract_iptables(lines: list[Line]) -> list[Line]:
    """Return iptables-restore input, from the output of `iptables-save` or `iptables -S`."""
    kept: list[Line] = []
    specification = _Specification()
    in_table = False
    for line in _join_iptables_lines(lines):
        if re.match(IPTABLES_TABLE, line.text):
            in_table = True
        if in_table:
            kept += [line] if line.text else []
            in_table = line.text != "COMMIT"
        elif re.match(IPTABLES_RULE, line.text):
            if specification.ends_before(line):
                kept += specification.to_table()
                specification = _Specification()
            specification.lines.append(line)
        elif not line.text and re.search(r"tables\S* .*(?:-S|--list-rules)", line.original):
            kept += specification.to_table()
            table = re.search(
                r" (?:-t|--table)[ =]*(filter|nat|mangle|raw|security)\b", line.original
            )
            specification = _Specification(table[1] if table else None)
    return kept + specification.to_table()


def _join_iptables_lines(lines: list[Line]) -> Iterator[Line]:
    pending = Line(0, "")
    for line in lines:
        is_remainder = (
            line.text
            and re.match(IPTABLES_RULE, pending.text)
            and not re.match(rf"{IPTABLES_RULE}|{IPTABLES_TABLE}|COMMIT$|:", line.text)
            and (
                re.search(r"(?<!\S)--?[a-z]", line.text)
                or re.search(r" (?:-[a-z]|--[a-z][\w-]*|!)$", pending.text[-64:])
                or line.text.count('"') % 2
            )
        )
        if is_remainder:
            pending.text += f" {line.text}"
        else:
            yield pending
            pending = Line(line.number, line.text, line.original)
    yield pending


@dataclass
class _Specification:
    """The output of one `iptables -S`, which does not name its table."""

    table: str | None = None
    lines: list[Line] = field(default_factory=list)

    def ends_before(self, line: Line) -> bool:
        """Policies come first and in hook order, so one out of order starts the next table."""
        if not self.lines or not line.text.startswith("-P "):
            return False
        order = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"]
        (command, previous, *_), chain = self.lines[-1].text.split(), line.text.split()[1]
        if command != "-P":
            return self.lines[0].text.startswith("-P ")
        return chain in order and previous in order[order.index(chain) :]

    def to_table(self) -> list[Line]:
        if not self.lines:
            return []
        text = "\n".join(line.text for line in self.lines)
        chains = frozenset(re.findall(r"^-P +(\S+)", text, re.MULTILINE))
        by_content = (
            name for pattern, name in _TABLES_BY_CONTENT.items() if re.search(pattern, text)
        )
        table = self.table or _TABLES_BY_CHAINS.get(chains) or next(by_content, "filter")
        first, last = self.lines[0].number, self.lines[-1].number
        return [Line(first, f"*{table}"), *self.lines, Line(last, "COMMIT")]
