"""Reads lspci output as people save and paste it, into PCI functions."""

import html
import re
from copy import replace
from dataclasses import dataclass, field
from typing import IO

from latprobe.host.errors import LatprobeError
from latprobe.topology.dumps import HEADER_BYTES, decode
from latprobe.topology.functions import (
    LINK_BEST,
    LINK_NOW,
    Function,
    parse_function,
    remove_whitespace,
)
from latprobe.topology.wrapping import MARGIN, PROMPT_OR_FENCE, join_wrapped_titles

MAX_BYTES = 64 << 20
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 16_384
MAX_ENTRIES = 16_384
SAVE_AGAIN = "save the whole output of `sudo lspci -vv`"

_ENTRY_CHARS = 1 << 17  # several times the longest; what follows is some other program's output
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_HTML_TAG = re.compile(r"</?(?:pre|code|tt|span|div|p)\b[^<>\n]*>|(<br ?/?>\r?\n?)", re.IGNORECASE)
_HTML_ENTITY = re.compile(r"&(?:amp;)*+(#?\w{1,8};)|&(?:amp;)++")  # also if escaped twice
_HEADER = re.compile(
    r"^(?:([0-9a-f]{4,8}):)?(?:(?:[0-9a-f:.]{4,12}/)+(?=..:))?"  # -PP puts the bridges first
    r"([0-9a-f]{2}:[01][0-9a-f]\.[0-7](?:/[01][0-9a-f]\.[0-7]){,32})"  # -P omits later buses
    r"[^\S\n]+([^:\"\n]{1,80}:[^\S\n].*)",
    re.MULTILINE,
)
_HEX_ROW = re.compile(r"^([0-9a-f]{1,2}0):((?:[^\S\n]+[0-9a-f]{2}){16})[^\S\n]*$", re.MULTILINE)
_HALF_A_HEADER = re.compile(r"[0-9][0-9a-f:./]*|[0-9a-f:./]{5,}\.[0-7] [^:\n]*:? ?")
_LAST_LINE = re.compile(r"Kernel (driver in use|modules): \S|.*<access denied>")
_DETAIL_LINE = re.compile(
    r"^(?:Subsystem|Control|Flags|Capabilities|Kernel \w.*|00):", re.MULTILINE
)
# After the driver's line or a dump's last row, lspci prints only "Kernel modules" or hex rows.
_LAST_LINE_THEN_PROSE = re.compile(
    r"^(?:Kernel \w.*|(?:30|70|f0|ff0)): .*\n(?!Kernel|[0-9a-f]+\b)\S", re.MULTILINE
)
# lspci's own lines have a colon, a digit or a flag, except "End" in Vital Product Data.
_PROSE_AT_END = re.compile(r"\n(?!End\n)[A-Z][A-Za-z ,.']*(?:[?!]\s*|\n)\Z")
_NUMERIC_NAME = re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}\b")


@dataclass
class Listing:
    functions: dict[str, Function] = field(default_factory=dict)
    detailed: bool = False  # more than one line a function
    cut_in: str | None = None  # the function in whose entry the file seems to break off


def read_listing(file: IO[bytes]) -> Listing:
    """An error's cause reads on from the file's name."""
    text = _text(file)
    parts = _HEADER.split(text, MAX_ENTRIES + 1)
    if len(parts) == 1:
        raise _not_a_listing(text)
    if len(parts) > 4 * MAX_ENTRIES + 1:
        raise LatprobeError(f"lists more than {MAX_ENTRIES:,} PCI functions", SAVE_AGAIN)
    addresses = [f"{d or '0000'}:{rest}" for d, rest in zip(parts[1::4], parts[2::4], strict=True)]
    titles = [" ".join(title[:300].split()) for title in parts[3::4]]
    bodies = [PROMPT_OR_FENCE.split(body[:_ENTRY_CHARS], 1)[0] for body in parts[4::4]]

    listing = Listing()
    if len(bodies[-1]) == len(parts[-1]) and _breaks_off(bodies):
        listing.cut_in = addresses[-1]
        bodies[-1] = bodies[-1].rpartition("\n")[0]  # "Width x1" may be half of "Width x16"
    spaces = [_config_space(body) for body in bodies]
    dumped = [pair for pair in zip(addresses, spaces, strict=True) if len(pair[1]) >= HEADER_BYTES]
    decoded = iter(decode(dumped))
    for bdf, title, body, space in zip(addresses, titles, bodies, spaces, strict=True):
        function = _from_text(bdf, title, body)
        verbose = bool(re.search(r"^(Flags|Control):", body, re.MULTILINE))
        if len(space) >= HEADER_BYTES:
            function = _with_dump(function, next(decoded), verbose)
        earlier = listing.functions.get(bdf)
        listing.functions[bdf] = _merged(earlier, function) if earlier else function
        listing.detailed |= verbose or bool(space)
    listing.functions = _resolve_paths(listing.functions)
    return listing


def _resolve_paths(functions: dict[str, Function]) -> dict[str, Function]:
    """Replace each `lspci -P` path with an address, where the parent bridge shows its bus."""
    resolved: dict[str, Function] = {}
    for path, function in functions.items():
        parent_path, _, slot = path.rpartition("/")
        parent = functions.get(parent_path)
        if parent and parent.buses:
            first_bus, last_bus = parent.buses
            # A virtual function, which reports x0, can be on any bus of the range.
            if first_bus == last_bus or not (function.link and function.link.width == 0):
                function = replace(function, bdf=f"{path.partition(':')[0]}:{first_bus:02x}:{slot}")
        earlier = resolved.get(function.bdf)
        resolved[function.bdf] = _merged(earlier, function) if earlier else function
    return resolved


def _text(file: IO[bytes]) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise LatprobeError(f"is larger than {MAX_BYTES >> 20} MiB", SAVE_AGAIN)
    if b"\0" in data[:64]:
        raise LatprobeError(
            "is not UTF-8 text: it is binary, compressed or UTF-16",
            "unpack it, or convert it with `iconv -f UTF-16 -t UTF-8`",
        )
    text = _HTML_TAG.sub(lambda tag: "\n" if tag[1] else "", data.decode("utf-8-sig", "replace"))
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(f"&{entity[1] or ''}"), text)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise LatprobeError(f"has more than {MAX_LINES:,} lines", SAVE_AGAIN)
    if long := re.search(f"^.{{{MAX_LINE_LENGTH + 1}}}", text, re.MULTILINE):
        line = text.count("\n", 0, long.start()) + 1
        raise LatprobeError(f"has over {MAX_LINE_LENGTH:,} characters in line {line}", SAVE_AGAIN)
    return MARGIN.sub("", join_wrapped_titles(_COLOUR.sub("", text)))


def _not_a_listing(text: str) -> LatprobeError:
    if not text.strip():
        return LatprobeError("is empty", SAVE_AGAIN)
    if re.search(r"-\[[0-9a-f]{4}:[0-9a-f]{2}\]-", text):
        return LatprobeError("is the tree of `lspci -t`, which tells no links", SAVE_AGAIN)
    if re.search(r'^(Slot:|Device:|[0-9a-f:]{5,14}\.[0-7] ")', text, re.MULTILINE):
        return LatprobeError("is from `lspci -m`, which tells no bridges or links", SAVE_AGAIN)
    example = "03:00.0 Ethernet controller: ..."
    return LatprobeError(f"is not lspci output: no line starts like '{example}'", SAVE_AGAIN)


def _breaks_off(bodies: list[str]) -> bool:
    """lspci ends each entry with an empty line, but a paste often loses the last one."""
    entry, blank_line, after = bodies[-1].partition("\n\n")
    if entry and blank_line:
        return bool(_HALF_A_HEADER.fullmatch(after))
    if bodies[-1].endswith("\n\n"):
        return False
    if bodies[-1].strip() and not _DETAIL_LINE.search("".join(bodies)):
        # One line per function: what follows is prose, or the start of another function's line.
        return bool(_HALF_A_HEADER.fullmatch(bodies[-1].lstrip("\n")))
    if _LAST_LINE_THEN_PROSE.search(bodies[-1]) or _PROSE_AT_END.search(bodies[-1]):
        return False
    *others, last = (body.rstrip().rpartition("\n")[2] for body in bodies)
    if row := _HEX_ROW.match(last):
        return row[1] not in ("30", "70", "f0", "ff0")
    return not (_LAST_LINE.match(last) or last in others or not (last or others))


def _config_space(body: str) -> bytes:
    """The rows from offset 0 up to the first gap."""
    rows = dict(_HEX_ROW.findall(body))
    space = b""
    while row := rows.get(f"{len(space):02x}"):
        space += bytes.fromhex("".join(row.split()))
    return space


def _from_text(bdf: str, title: str, body: str) -> Function:
    body = _HEX_ROW.sub("", body)
    text = remove_whitespace(body)
    if any(pattern.findall(text)[1:] for pattern in (LINK_NOW, LINK_BEST)):
        raise LatprobeError(
            f"shows several links under {bdf}: other devices' first lines are missing, "
            "as after grep, so it is not known whose each link is",
            SAVE_AGAIN,
        )
    return parse_function(bdf, title, body)


def _with_dump(written: Function, dumped: Function, verbose: bool) -> Function:
    """The bytes outrank an older lspci's reading of them. Verbose text keeps its own names."""
    unnamed_here = re.search(r"Device [0-9a-f]{4}\b", dumped.name or "")
    if (verbose or unnamed_here) and not _NUMERIC_NAME.match(written.name or ""):
        dumped = replace(dumped, name=None)
    return dumped.filled_from(written)


def _merged(first: Function, second: Function) -> Function:
    """One function, listed by two runs of lspci."""
    fullest_name = max(first.name or "", second.name or "", key=len) or None
    merged = replace(first.filled_from(second), name=fullest_name)
    if replace(second.filled_from(first), name=fullest_name) != merged:
        raise LatprobeError(
            f"lists {first.bdf} twice, with different facts: it holds two machines, or two moments",
            "put each in a file of its own",
        )
    return merged
