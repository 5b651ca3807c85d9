"""The kernel's tracing files, through libtracefs, and the one way in which they are changed."""

import ctypes
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from latprobe.host import guardian
from latprobe.host.errors import LatprobeError
from latprobe.host.native import checked, libc, system_library

_LOCK_WAIT_S = 120
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # system calls that older C libraries do not wrap
_FSCONFIG_CMD_CREATE = 6
_CLOEXEC = 1

# Arguments: tracefs, then pairs of a file and its value. A file that is gone needs nothing.
_RESTORE = """
cd "$1" || exit; shift
while [ $# -gt 0 ]; do
    [ ! -e "$1" ] || printf '%s\\n' "$2" > "$1" || { echo "$1 was: $2" >&2; failed=1; }
    shift 2
done
exit ${failed:-0}
"""


@cache
def _library() -> ctypes.CDLL:
    library = system_library("libtracefs.so.1")
    library.tracefs_set_loglevel(0)
    return library


class Tracefs:
    """Files are named from the top folder, such as `instances/mine/tracing_on`."""

    def __init__(self, folder: int) -> None:
        self._folder = folder
        self.path = Path(f"/proc/self/fd/{folder}")  # holds in a guardian too
        _library().tracefs_set_tracing_dir(bytes(self.path))

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        ctypes.set_errno(0)
        opened = _library().tracefs_instance_file_open(None, name.encode(), flags | os.O_CLOEXEC)
        return checked(opened)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def read(self, name: str) -> str:
        with os.fdopen(self.open(name), errors="replace") as file:
            return file.read().strip()

    def write(self, name: str, value: str) -> None:
        self._put(name, value, os.O_TRUNC)

    def append(self, name: str, value: str) -> None:
        self._put(name, value, os.O_APPEND)

    def _put(self, name: str, value: str, flags: int) -> None:
        with os.fdopen(self.open(name, os.O_WRONLY | flags), "w") as file:
            file.write(f"{value}\n")

    def lock(self) -> None:
        """Waits for other runs of latprobe and their guardians. All mounts share the inode."""
        deadline = time.monotonic() + _LOCK_WAIT_S
        while time.monotonic() < deadline:
            try:
                return fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
        raise LatprobeError(
            f"another run of latprobe has held the tracer for {_LOCK_WAIT_S} s",
            "end that run, or resume it if it is stopped",
        )

    @contextmanager
    def restoring(self, values: Iterable[tuple[str, str]]) -> Iterator[None]:
        """Writes each file's value, in order, when the block or latprobe ends."""
        pairs = [word for pair in values for word in pair]
        with guardian.undo(_RESTORE, self.path, *pairs, holding=[self._folder]):
            yield

    @contextmanager
    def instance(self) -> Iterator[str]:
        """A private instance; yields the prefix of its files."""
        name = f"latprobe-{os.getpid()}"
        folder = self.path / "instances" / name
        with guardian.undo('[ ! -d "$1" ] || rmdir "$1"', folder, holding=[self._folder]):
            folder.mkdir()
            yield f"instances/{name}/"


def _is_mounted(folder: Path) -> bool:
    """libtracefs also offers debugfs's `tracing`. `ismount` would enter it, which mounts it."""
    return os.path.lexists(folder) and folder.lstat().st_dev != folder.parent.lstat().st_dev


@contextmanager
def opened_tracefs() -> Iterator[Tracefs]:
    """The mounted tracefs, or else a mount that is attached nowhere and ends with its users."""
    with ExitStack() as stack:

        def held(descriptor: int) -> int:
            stack.callback(os.close, checked(descriptor))
            return descriptor

        found = ctypes.c_char_p()
        _library().tracefs_tracing_dir_is_mounted(False, ctypes.byref(found))
        path = os.fsdecode(found.value or b"")
        if not path or not _is_mounted(Path(path)):
            context = held(libc().syscall(_FSOPEN, b"tracefs", _CLOEXEC))
            checked(libc().syscall(_FSCONFIG, context, _FSCONFIG_CMD_CREATE, None, None, 0))
            path = f"/proc/self/fd/{held(libc().syscall(_FSMOUNT, context, _CLOEXEC, 0))}"
        yield Tracefs(held(os.open(path, os.O_RDONLY | os.O_DIRECTORY)))
