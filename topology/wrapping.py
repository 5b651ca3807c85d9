"""Rejoins the first line of an lspci entry after a terminal, mailer or editor has wrapped it.

Only that line needs it, because it holds the name. The other lines are matched without whitespace.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

MARGIN = re.compile(r"^(?:[^\S\n]|[>\ufeff]|`++(?=\S))++", re.MULTILINE)
PROMPT_OR_FENCE = re.compile(r"^(?:\[[^\]\n]*\] ?|[\w@:~/.-]*)[$#%](?: |$)|^```", re.MULTILINE)

_ADDRESS = re.compile(r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f]\.[0-7](?:[\s/]|$)")
# What lspci can print directly after an entry's first line.
_FIELD = re.compile(
    r"(?:Subsystem|DeviceName|Physical Slot|Device tree node|Control|Flags|Capabilities|NUMA node"
    r"|Kernel driver in use|Kernel modules|Lnk\w+|Bus|00):|!!!"
)
_TITLE_END = re.compile(r"\((?:rev [0-9a-f]{2}|prog-if .*)\)\s*$")
_NAME_END = re.compile(r"(?:Connection|Controller|Adapter|Function|device|[0-9a-f]{4}|\])$")
_MIN_WIDTH = 50  # fmt balances its lines, and so breaks well before the limit
_MAX_CONTINUATION_LINES = 4
_COMMON_WIDTHS = (72, 80)


def join_wrapped_titles(text: str) -> str:
    """Return `text` with each entry's first line in one piece."""
    lines = text.split("\n")
    titles = {
        index: _find_title_lines(lines, index)
        for index, line in enumerate(lines)
        if _ADDRESS.match(MARGIN.sub("", line))
    }
    # Prose directly below the last entry resembles a continuation, so require other evidence.
    if titles and _is_followed_by_prose(lines, titles):
        titles.popitem()
    wrapped_lines = {line for pieces in titles.values() for line in pieces[:-1]}
    if not wrapped_lines:
        return text
    wrapped_lines |= {
        line
        for line, following in pairwise(lines)
        if line[:1].isspace() and following[:1].strip() and not _starts_line(following)
    }

    @cache
    def is_fixed_width(width: int) -> bool:
        """True if lines were cut at column `width` like `fold` does, and not between words."""
        # One column less: the cut came after a space, which was then trimmed.
        full_count = sum(
            bool({len(line), len(line.expandtabs())} & {width - 1, width}) for line in wrapped_lines
        )
        return (
            max(map(len, wrapped_lines)) == width
            and full_count >= 0.9 * len(wrapped_lines)
            and (width in _COMMON_WIDTHS or full_count >= 4)
        )

    for index, pieces in reversed(titles.items()):
        margin = found[0] if (found := MARGIN.match(pieces[0])) else ""
        title = pieces[0]
        for previous, piece in pairwise(pieces):
            if re.search(r"\w-$", previous):  # broken at a hyphen
                title += MARGIN.sub("", piece)
            elif is_fixed_width(len(previous)):
                title += piece.removeprefix(margin)
            else:
                title += " " + MARGIN.sub("", piece)
        lines[index : index + len(pieces)] = [title]
    return "\n".join(lines)


def _find_title_lines(lines: Sequence[str], start: int) -> list[str]:
    """Return the line at `start` and its continuation lines."""
    pieces = [lines[start]]
    for line in lines[start + 1 : start + 1 + _MAX_CONTINUATION_LINES]:
        content = MARGIN.sub("", line)
        if not content or _starts_line(content) or PROMPT_OR_FENCE.match(content):
            break
        would_fit = len(pieces[-1]) + 1 + len(content.split()[0]) <= _MIN_WIDTH
        if would_fit or (_TITLE_END.search(pieces[-1]) and not content.startswith("(")):
            break
        pieces.append(line)
    return pieces


def _is_followed_by_prose(lines: Sequence[str], titles: dict[int, list[str]]) -> bool:
    """True unless the last title is known to end with its last continuation line."""
    *others, (start, pieces) = titles.items()
    following = "".join(lines[start + len(pieces) : start + len(pieces) + 1])
    return not (
        _starts_line(MARGIN.sub("", following))
        or _TITLE_END.search("".join(pieces))
        or any(len(other) > 1 for _, other in others)
        or _is_wrapped_at_common_width(pieces)
    )


def _is_wrapped_at_common_width(pieces: Sequence[str]) -> bool:
    if len(pieces) != 2 or _NAME_END.search(pieces[0]):
        return False
    first, second = pieces
    next_word = MARGIN.sub("", second).partition(" ")[0]
    # The margin may have been added before or after wrapping.
    return any(
        len(line) <= width <= len(line) + len(next_word)
        for line in (first, MARGIN.sub("", first))
        for width in _COMMON_WIDTHS
    )


def _starts_line(content: str) -> bool:
    return bool(_ADDRESS.match(content) or _FIELD.match(content))
