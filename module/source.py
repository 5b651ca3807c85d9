"""The module's source as a folder that kbuild or DKMS can build without latprobe."""

import hashlib
from functools import cache
from pathlib import Path

from latprobe.module.families import allow_list

_HERE = Path(__file__).parent


@cache
def _code() -> dict[str, str]:
    paths = [_HERE / "Kbuild", *sorted(_HERE.glob("*.[ch]"))]
    return {path.name: path.read_text() for path in paths} | {"families.inc": allow_list()}


def version() -> str:
    """A hash of the source. A module built from any other may have another interface or list."""
    return hashlib.sha256(repr(_code()).encode()).hexdigest()[:12]


def write_source(folder: Path) -> None:
    """Fills `folder`, which must exist, and overwrites nothing in it."""
    files = _code() | {
        "version.h": f'#define LATPROBE_VERSION "{version()}"\n',
        "dkms.conf": (_HERE / "dkms.conf").read_text().replace("@VERSION@", version()),
    }
    for name, text in files.items():
        with (folder / name).open("x") as file:
            file.write(text)
