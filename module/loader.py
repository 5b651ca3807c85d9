"""Loads the module for as long as it is needed.

An open descriptor pins the module, so runs share it with no lock: each tries to unload it when it
ends, and the last one succeeds. A module that someone else loaded is not marked `transient`, and
stays.
"""

import ctypes
import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError, UnsupportedError, require_root
from latprobe.host.guardian import undo
from latprobe.host.machine import read_setting
from latprobe.host.native import libc, system_library
from latprobe.module.choice import choose_module, is_signed, ready_module
from latprobe.module.source import version

_NODE = "/dev/latprobe"
_STATE = Path("/sys/module/latprobe")
_TRIES = 50

# A killed run's descriptor may outlive its pipe by a moment, hence the retries.
_UNLOAD = """
for try in 1 2 3 4 5 6 7 8; do
    grep -qs Y "$1/parameters/transient" || exit 0
    "$2" latprobe 2>/dev/null && exit 0
    sleep 0.1
done
! grep -qsx 0 "$1/refcnt" || "$2" latprobe
"""
_GUEST = "try it in the guest: latprobe vm -- latprobe mmio eth0"
_SIGN = "install a signed module of this version: see Secure Boot in docs/module.md"

_held: list[int] = []


@contextmanager
def loaded(progress: Callable[[str], None] = lambda doing: None) -> Iterator[int]:
    """Yields a descriptor of the device node. Nested blocks share the outermost one's."""
    if _held:
        yield _held[0]
        return
    _require_modules()
    with ExitStack() as stack:
        stack.enter_context(undo(_UNLOAD, _STATE, programs.find("rmmod")))
        descriptor = _open(progress)
        stack.callback(os.close, descriptor)
        _require_own_version()
        _held.append(descriptor)
        stack.callback(_held.clear)
        yield descriptor


@contextmanager
def open_device() -> Iterator[int]:
    """Load the module, and yield a descriptor that no other block shares, for one capture."""
    with loaded():
        descriptor = os.open(_NODE, os.O_RDWR)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def kernel_has_modules() -> bool:
    return Path("/proc/modules").exists()


def is_loaded() -> bool:
    return _STATE.exists()


def check_loadable() -> None:
    """Raises what `loaded` would, as far as that can be told with nothing built or loaded."""
    _require_modules()
    if is_loaded():
        _require_own_version()
        return
    module = ready_module()
    named = module or Path("latprobe.ko")
    # The kernel looks at the caller's rights first, and only then finds the image empty.
    if libc().init_module(None, 0, b"") < 0 and ctypes.get_errno() == errno.EPERM:
        raise _refusal(named, errno.EPERM)
    if module and is_signed(module):
        return
    if _is_locked_down():
        raise _refusal(named, errno.EPERM)
    if read_setting("/sys/module/module/parameters/sig_enforce") == "Y":
        raise _refusal(named, errno.EKEYREJECTED)


def _require_own_version() -> None:
    if read_setting(_STATE / "version") != version():
        raise UnsupportedError(
            "the module of another version of latprobe is loaded",
            "when nothing is using it: sudo rmmod latprobe",
        )


def _is_locked_down() -> bool:
    return "[none]" not in (read_setting("/sys/kernel/security/lockdown") or "[none]")


def _require_modules() -> None:
    if not kernel_has_modules():
        raise UnsupportedError(
            "this needs latprobe's kernel module, and the kernel is built without modules", _GUEST
        )
    require_root("reading a NIC's registers")


def _open(progress: Callable[[str], None]) -> int:
    """Another run may be loading or unloading the module just now, so this tries for a while."""
    module = None
    for _ in range(_TRIES):
        try:
            return os.open(_NODE, os.O_RDONLY)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
                raise UnsupportedError(
                    f"cannot open {_NODE}: {error.strerror}", "run it as the host's root"
                ) from None
        if is_loaded():
            time.sleep(0.04)
            continue
        module = module or choose_module(progress)
        if (number := _insert(module)) not in (0, errno.EEXIST, errno.EBUSY):
            raise _refusal(module, number)
    raise UnsupportedError(
        f"the module is loaded, but {_NODE} did not appear", "run it outside the container"
    )


def _insert(module: Path) -> int:
    """0 or an errno. Not insmod: a child could finish loading after the guardian has looked."""
    kmod = system_library("libkmod.so.2")
    kmod.kmod_new.restype = ctypes.c_void_p
    no_configuration = (ctypes.c_char_p * 1)()
    context, handle = ctypes.c_void_p(kmod.kmod_new(None, no_configuration)), ctypes.c_void_p()
    if not context:
        return errno.ENOMEM
    result: int = kmod.kmod_module_new_from_path(context, bytes(module), ctypes.byref(handle))
    if result == 0:
        result = kmod.kmod_module_insert_module(handle, 0, b"transient=1")
        kmod.kmod_module_unref(handle)
    kmod.kmod_unref(context)
    return -result


def _refusal(module: Path, number: int) -> LatprobeError:
    """Why the kernel answered the loading of `module` with the errno `number`."""
    if read_setting("/proc/sys/kernel/modules_disabled") == "1":
        return UnsupportedError(
            "loading modules is turned off until the next boot (kernel.modules_disabled)",
            "install the module and load it at boot: see docs/module.md",
        )
    if number == errno.EPERM and _is_locked_down():
        return UnsupportedError("the kernel is in lockdown, and loads signed modules only", _SIGN)
    if number in (errno.EKEYREJECTED, errno.ENOKEY):
        return UnsupportedError(f"{module} is not signed by a key that the kernel trusts", _SIGN)
    if number == errno.EPERM:
        return UnsupportedError(
            "the kernel does not permit loading the module: it is in lockdown, "
            "or this process lacks CAP_SYS_MODULE",
            f"run it as the host's root, or {_SIGN}",
        )
    return UnsupportedError(
        f"the kernel refused {module}: {os.strerror(number)}",
        f"dmesg says why; it must be built with the headers of Linux {os.uname().release}",
    )
