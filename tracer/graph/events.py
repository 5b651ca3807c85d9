"""Tracepoint events as leaves of a call tree, which show what packet or IRQ a call handled."""

import re
from collections.abc import Iterator
from copy import replace

from latprobe.timeline.calls import Call

_LEAF_PREFIX = "latprobe_event_"
_EVENT_MARK = ": "  # follows an event's name, and is in no function's
# Columns, the CPU among them, indentation, and an event's comment or else a call
_LINE = re.compile(rb"([^|)]*?(\d+)\).*?\|)( *)(?:/\* (\w+: .*) \*/$|(.))")


def convert_events_to_calls(text: bytes) -> tuple[bytes, list[str]]:
    """Return function_graph's `text` with a numbered leaf for each event, and the events."""
    lines: list[bytes] = []
    events: list[str] = []
    # The kernel does not indent a comment directly under a root; the CPU's next line has the depth.
    pending_by_cpu: dict[bytes, list[tuple[bytes, int]]] = {}
    for line in text.split(b"\n"):
        if match := _LINE.match(line):
            columns, cpu, indentation, event, first_character = match.groups()
            if event:
                pending_by_cpu.setdefault(cpu, []).append((columns, len(events)))
                events.append(event.decode(errors="replace"))
                continue
            indentation += b"  " * (first_character == b"}")
            for columns, index in pending_by_cpu.pop(cpu, ()):
                lines.append(columns + indentation + f"{_LEAF_PREFIX}{index}();".encode())
        lines.append(line)
    return b"\n".join(lines), events


def name_event_leaves(calls: list[Call], events: list[str]) -> None:
    """Give each numbered leaf under `calls` its event's text as its name."""
    for call in calls:
        if call.name.startswith(_LEAF_PREFIX):
            call.name = events[int(call.name.removeprefix(_LEAF_PREFIX))]
        name_event_leaves(call.children, events)


def list_events(call: Call, event_name: str) -> Iterator[dict[str, str]]:
    """Yield the fields of each such event under `call`."""
    if call.name.startswith(event_name + _EVENT_MARK):
        yield dict(re.findall(r"(\w+)=(\S*)", call.name))
    for child in call.children:
        yield from list_events(child, event_name)


def remove_events(calls: list[Call]) -> list[Call]:
    """Return the trees without their events, whose text can hold kernel addresses."""
    return [
        replace(call, children=remove_events(call.children))
        for call in calls
        if _EVENT_MARK not in call.name
    ]
