"""Network namespaces, held by descriptor: one that latprobe makes vanishes when it exits."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from latprobe.host import programs
from latprobe.host.errors import UnsupportedError, UsageError
from latprobe.host.native import checked, libc

NAMED = Path("/run/netns")
_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"


class Namespace:
    def __init__(self, path: str | Path = _OWN) -> None:
        """Opens the namespace at `path`; by default, the one that this thread is in."""
        self._file = Path(path).open("rb")  # noqa: SIM115

    @classmethod
    def named(cls, name: str) -> Self:
        """The namespace that `ip netns` knows as `name`, or the one at that path."""
        try:
            return cls(NAMED / name)
        except OSError:
            raise UsageError(
                f"there is no network namespace named {name!r}", "`ip netns list` names them"
            ) from None

    @classmethod
    def create(cls) -> Self:
        with Namespace() as home:
            try:
                checked(libc().unshare(_CLONE_NEWNET))
            except OSError as error:
                raise UnsupportedError(
                    f"cannot make a network namespace: {error.strerror}",
                    "run as root, with CAP_SYS_ADMIN",
                ) from None
            try:
                return cls()
            finally:
                home._join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def path(self) -> str:
        """A path by which child programs can name it."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    @property
    def inode(self) -> int:
        return os.fstat(self._file.fileno()).st_ino

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and children that this thread makes inside the block belong to the namespace."""
        with Namespace() as home:
            if home.inode == self.inode:
                yield
                return
            self._join()
            try:
                yield
            finally:
                home._join()

    def run(self, argv: programs.Argv, stdin: str = "") -> str:
        with self.entered():
            # In its own process group, a terminal's Ctrl-C reaches only latprobe.
            return programs.run(argv, stdin, process_group=0)

    def configure(self, *commands: str) -> None:
        """Runs `ip` commands, all in one process."""
        self.run(["ip", "-batch", "-"], "".join(f"{command}\n" for command in commands))

    def query(self, *words: str) -> list[dict[str, Any]]:
        """What `ip -json -details WORDS` answers."""
        text = self.run(["ip", "-json", "-details", *words])
        # ip does not escape the control characters in a name.
        answer: list[dict[str, Any]] = json.loads(text, strict=False)
        return answer

    def set_sysctl(self, name: str, value: int) -> None:
        with self.entered():
            Path("/proc/sys", name).write_text(str(value))

    def _join(self) -> None:
        try:
            checked(libc().setns(self._file.fileno(), _CLONE_NEWNET))
        except OSError as error:
            raise UsageError(f"cannot enter {self._file.name}: {error.strerror}") from None
