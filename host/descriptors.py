"""Descriptors that `os` cannot make in a Python built for an old C library, as conda's is."""

from latprobe.host.native import checked, libc

_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434


def open_memory(name: str) -> int:
    """A file that is in no folder. The caller closes it."""
    return checked(libc().memfd_create(name.encode(), _MFD_CLOEXEC))


def open_process(pid: int) -> int:
    """A pidfd, which becomes readable when the process ends. The caller closes it."""
    return checked(libc().syscall(_PIDFD_OPEN, pid, 0))
