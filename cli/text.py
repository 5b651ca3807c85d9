"""Text for people: names made harmless, and durations in a readable unit."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def duration(ns: float | None) -> str:
    if ns is None:
        return "-"
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(ns) >= 10 * size:
            return f"{ns / size:,.1f} {unit}"
    return f"{ns:,.0f} ns"


def short_name(stage: str) -> str:
    """For running text: a long joined name, cut after its first part."""
    parts = stage.split("+")
    return stage if len(parts) <= 2 else f"{parts[0]}+..."
