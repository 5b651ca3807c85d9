"""Has lspci decode raw configuration space, from a saved hex dump or from sysfs."""

from collections.abc import Sequence

from latprobe.host import programs
from latprobe.topology.functions import Function, parse_function

HEADER_BYTES = 64
CONFIG_BYTES = 256  # without the extended space, which is never read from a device


def decode(spaces: Sequence[tuple[str, bytes]]) -> list[Function]:
    """One function for each (address, at least HEADER_BYTES of its space), in the same order."""
    if not spaces:
        return []
    lines = []
    for position, (_, space) in enumerate(spaces):
        # Stand-in addresses keep the order, and suit an lspci that predates wide domains.
        lines.append(f"{position >> 8:04x}:{position & 0xFF:02x}:00.0 x")
        lines += [f"{at:02x}: {space[at : at + 16].hex(' ')}" for at in range(0, len(space), 16)]
        lines.append("")
    output = programs.run(["lspci", "-F", "/dev/stdin", "-D", "-vv"], "\n".join(lines) + "\n")
    functions = []
    for (bdf, _), entry in zip(spaces, output.strip().split("\n\n"), strict=True):
        first, _, rest = entry.partition("\n")
        functions.append(parse_function(bdf, first.partition(" ")[2], rest))
    return functions
