"""Reads a perf.data, as the text that `perf script` makes of it."""

import os
import re
import struct
import subprocess
import tempfile
from copy import replace
from itertools import chain
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError
from latprobe.tracer.recorded.tally import Tally
from latprobe.tracer.recorded.text import chunks_of, read_text

_SCRIPT = ("perf", "script", "--force", "--ns", "--header", "--show-lost-events", "-G")
# What `perf script -v` prints for an attribute or a flag that it does not know.
_NEWER_FORMAT = re.compile(r"more recent and unsupported ABI|Please update perf tool")
# perf_file_header: the data section's offset and size, and the first 64 feature bits
_FILE_HEADER = struct.Struct("<8x8x8x16xQQ16xQ")
_FILE_SECTION = struct.Struct("<QQ")
_HEADER_VERSION = 5  # the feature that holds the recording perf's version


def read_perfdata(path: Path) -> Tally:
    with (
        tempfile.TemporaryFile() as complaints,
        programs.started(
            [*_SCRIPT, "--input", path.absolute()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=complaints,
            env=_get_environment(),
        ) as perf,
    ):
        assert perf.stdout
        chunks = chunks_of(perf.stdout)
        first = next(chunks, b"")
        tally = read_text(chain([first], chunks))
        code = perf.wait()
        complaints.seek(0)
        complaint = " ".join(complaints.read(300).decode(errors="replace").split())
    if code != 0 or not first:
        _raise_if_newer(path)
        raise LatprobeError(
            f"it is a perf.data that is truncated or damaged; perf says: {complaint}",
            "copy it again as a binary file, or report the output of `perf script --ns` from"
            " where it was recorded",
        )
    return replace(tally, kernel=_header(first, b"os release"), cpu=_header(first, b"cpudesc"))


def _get_environment() -> dict[str, str]:
    # The user's perf settings would change the layout, and debuginfod would go to the network.
    return os.environ | {"PERF_CONFIG": os.devnull, "DEBUGINFOD_URLS": "", "LC_ALL": "C"}


def _raise_if_newer(path: Path) -> None:
    """Raise if a newer perf than the installed one wrote `path`, which perf failed to read."""
    installed = _parse_version(programs.run(["perf", "--version"]))
    recorded = _read_recorder_version(path)
    is_newer = bool(installed and recorded > installed)
    if not is_newer and not _has_unknown_attributes(path):
        return
    required = f"perf {recorded[0]}.{recorded[1]} or later" if is_newer else "a newer perf"
    raise LatprobeError(
        f"it was recorded by a newer perf than the installed {'.'.join(map(str, installed))}",
        f"put {required} first on PATH (Debian's backports have linux-perf; or `make -C tools/perf`"
        " in a kernel tree), or report the output of `perf script --ns` from where it was recorded",
    )


def _has_unknown_attributes(path: Path) -> bool:
    argv = ["perf", "script", "--force", "-v", "--header-only", "--input", str(path.absolute())]
    try:
        programs.run(argv, env=_get_environment())
    except LatprobeError as error:
        return bool(_NEWER_FORMAT.search(error.cause))
    return False


def _read_recorder_version(path: Path) -> tuple[int, ...]:
    """Return () if unknown. The version follows the data, so a truncated file has none."""
    try:
        with path.open("rb") as file:
            data_offset, data_size, features = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
            if not features >> _HEADER_VERSION & 1:
                return ()
            section_index = (features & ((1 << _HEADER_VERSION) - 1)).bit_count()
            file.seek(data_offset + data_size + section_index * _FILE_SECTION.size)
            offset, _ = _FILE_SECTION.unpack(file.read(_FILE_SECTION.size))
            file.seek(offset + 4)  # past the string's length
            return _parse_version(file.read(16).decode(errors="replace"))
    except struct.error, OSError, ValueError, OverflowError:
        return ()


def _parse_version(text: str) -> tuple[int, ...]:
    match = re.match(r"(?:perf version )?(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _header(text: bytes, key: bytes) -> str | None:
    found = re.search(rb"^# %b : (.+)" % key, text, re.MULTILINE)
    return found[1].decode(errors="replace") if found else None
