"""Writes a file whole or not at all, in a way that is safe for root."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from latprobe.host.errors import LatprobeError

_MAX_LINKS = 40  # as the kernel's own path walk
_HARMLESS_DEVICES = {os.makedev(1, minor) for minor in (3, 5, 7)}  # null, zero, full
_FIXES = {
    errno.ENOENT: "create the folder, or name another",
    errno.ENOSPC: "free some space, or name a file on another disk",
}


class WriteError(LatprobeError):
    def __init__(self, path: Path, cause: str, fix: str = "name another file") -> None:
        super().__init__(f"cannot write {path}: {cause}", fix)


@dataclass(frozen=True)
class _Place:
    """A name in an open folder, so that nobody can swap a part of the path later."""

    folder: int
    name: str
    found: os.stat_result | None
    descriptor: int | None = None  # where the name stands for one, as /dev/stdout does

    @property
    def is_stream(self) -> bool:
        return self.found is not None and not stat.S_ISREG(self.found.st_mode)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only if the block ends well.

    Under sudo it belongs to the calling user. A pipe or /dev/null is written to as it is.
    """
    with _located(path) as place:
        if place.descriptor is not None:
            with os.fdopen(place.descriptor, "wb", closefd=False) as file:
                yield file
        elif place.is_stream:
            stream = os.open(place.name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=place.folder)
            with os.fdopen(stream, "wb") as file:
                if place.found and not os.path.samestat(place.found, os.fstat(stream)):
                    raise WriteError(path, "it was replaced while being opened")
                yield file
        else:
            with _draft(place) as (file, name):
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not os.access(name, os.F_OK, dir_fd=place.folder):
                    os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=place.folder)
                os.replace(name, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)


def check_destination(path: Path) -> None:
    """Raises what `replacing` would raise at its start, and changes nothing."""
    with _located(path) as place:
        if not place.is_stream:
            with _draft(place):
                pass


def _sudo_caller() -> tuple[int, int] | None:
    ids = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() == 0 and all(map(str.isdecimal, ids)):
        return int(ids[0]), int(ids[1])
    return None


@contextmanager
def _draft(place: _Place) -> Iterator[tuple[BinaryIO, str]]:
    """A new file beside the destination, and a name for it that is removed at the end."""
    name = f".latprobe-{os.urandom(8).hex()}"
    try:
        # Nameless until it is complete, so that not even SIGKILL leaves half a file.
        draft = os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=place.folder)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # NFS, 9p and FAT have no nameless files
            raise
        draft = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=place.folder)
    try:
        with os.fdopen(draft, "wb") as file:
            older = place.found
            with suppress(PermissionError):  # some file systems have no modes or owners
                if older:
                    os.fchmod(draft, older.st_mode & 0o777)
                if owner := _sudo_caller() or (older and (older.st_uid, older.st_gid)):
                    os.fchown(draft, *owner)
            yield file, name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=place.folder)


@contextmanager
def _located(path: Path) -> Iterator[_Place]:
    try:
        with ExitStack() as stack:
            place = _walk(path, stack)
            _check_kind(path, place)
            yield place
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "name another file")
        raise WriteError(path, error.strerror or str(error), fix) from error


def _walk(path: Path, stack: ExitStack) -> _Place:
    """Resolves the path a part at a time, to see who owns each link on the way."""

    def step(name: str, folder: int | None) -> int:
        opened = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        stack.callback(os.close, opened)
        return opened

    folder, parts, links = step(path.anchor or ".", None), list(path.parts), 0
    while parts:
        name = parts.pop(0)
        try:
            entry = step(name, folder)
        except FileNotFoundError:
            if parts:
                raise
            return _Place(folder, name, None)
        found = os.fstat(entry)
        if not stat.S_ISLNK(found.st_mode):
            if not parts:
                return _Place(folder, name, found)
            folder = entry
        elif not parts and os.path.samestat(os.fstat(folder), Path("/proc/self/fd").stat()):
            return _Place(folder, name, found, descriptor=int(name))
        elif _is_planted(found, folder):
            raise WriteError(
                path, f"the link {name} belongs to another user", "name the place it points to"
            )
        elif (links := links + 1) > _MAX_LINKS:
            raise WriteError(path, os.strerror(errno.ELOOP))
        else:
            parts[:0] = Path(os.readlink("", dir_fd=entry)).parts
    return _Place(folder, ".", os.fstat(folder))


def _is_planted(entry: os.stat_result, folder: int) -> bool:
    """Could another user have put this here, to steer what is written?"""
    caller = _sudo_caller()
    if entry.st_uid in (0, os.geteuid(), caller and caller[0]):
        return False
    return os.geteuid() == 0 or bool(os.fstat(folder).st_mode & stat.S_IWOTH)


def _check_kind(path: Path, place: _Place) -> None:
    found = place.found
    if found is None or place.descriptor is not None:
        return
    if stat.S_ISDIR(found.st_mode):
        raise WriteError(path, "it is a folder", "name a file inside it")
    if stat.S_ISFIFO(found.st_mode):
        if _is_planted(found, place.folder):
            raise WriteError(path, "it is another user's pipe")
    elif place.is_stream and not (
        stat.S_ISCHR(found.st_mode) and found.st_rdev in _HARMLESS_DEVICES
    ):
        raise WriteError(path, "it is a device or a socket")
    if not os.access(place.name, os.W_OK, dir_fd=place.folder):
        raise WriteError(path, "it is read-only")
