"""Which latprobe.ko to load: a prebuilt one, an installed one, or one built now."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.module.build import build_module
from latprobe.module.source import version

VARIABLE = "LATPROBE_MODULE"


def choose_module(progress: Callable[[str], None]) -> Path:
    if module := ready_module():
        return module
    progress("Building the kernel module")
    return build_module(*running_kernel())


def running_kernel() -> tuple[Path, str]:
    """Where its headers belong, and its release."""
    release = os.uname().release
    return Path("/lib/modules", release, "build"), release


def is_signed(module: Path) -> bool:
    return bool(_field(module, "sig_id"))


def ready_module() -> Path | None:
    """One that need not be built."""
    if preset := os.environ.get(VARIABLE):
        return _prebuilt(Path(preset))
    # An installed module may be signed, which one built here is not.
    if _field("latprobe", "version") == version():
        return Path(_field("latprobe", "filename"))
    return None


def _field(module: str | Path, name: str) -> str:
    """Empty if there is no such module."""
    programs.find("modinfo")
    try:
        # From the root folder, since modinfo prefers a file of that name to the installed module.
        return programs.run(["modinfo", "-F", name, module], cwd="/").strip()
    except LatprobeError:
        return ""


def _prebuilt(named: Path) -> Path:
    path = Path(os.path.realpath(named))
    if not path.is_file():
        raise UnsupportedError(f"{VARIABLE} names {named}, which is no file", f"unset {VARIABLE}")
    # The files in latprobe's own guest belong to whoever started it, who is its root.
    for step in () if "LATPROBE_GUEST" in os.environ else (path, *path.parents):
        if not _only_root_writes(step.stat()):
            raise UnsupportedError(
                f"{VARIABLE} names code for the kernel, but others than root can change {step}",
                f"move the module to a folder of root's, or unset {VARIABLE}",
            )
    if _field(path, "version") != version():
        raise UnsupportedError(
            f"{VARIABLE} names {named}, which is not the module of this version of latprobe",
            f"build it again, or unset {VARIABLE}",
        )
    return path


def _only_root_writes(status: os.stat_result) -> bool:
    sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    return status.st_uid == 0 and bool(sticky or not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
