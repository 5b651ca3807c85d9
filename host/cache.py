"""Folders for what is slow to make. Root loads what is in its own, so only root may write."""

import os
import stat
from pathlib import Path

from latprobe.host.errors import UnsupportedError

ROOT_CACHE = Path("/var/cache/latprobe")


def cache_path(name: str) -> Path:
    """Where the folder `name` of this user's cache is, or would be.

    Root's is at a fixed place: `sudo -E` would let any user's variables redirect it.
    """
    if os.geteuid() == 0:
        return ROOT_CACHE.parent.resolve() / ROOT_CACHE.name / name
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "latprobe" / name


def cache_dir(name: str) -> Path:
    """The folder `name` in this user's cache, made if need be."""
    folder = cache_path(name)
    if os.geteuid() != 0:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder
    for step in [*reversed(folder.parents), folder]:
        if not os.path.lexists(step):
            step.mkdir(mode=0o755, exist_ok=True)
            step.chmod(0o755)  # whatever the umask
        _require_root_only(step)
    return folder


def _require_root_only(folder: Path) -> None:
    status = folder.lstat()
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != 0 or others_can_write:
        raise UnsupportedError(
            f"{folder} is not a folder that only root can write, so root cannot trust its cache",
            f"make {folder} a folder of root's with mode 755, and delete {ROOT_CACHE}",
        )
