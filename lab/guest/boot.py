"""Boots the guest, runs one command in it, and ends it."""

import compileall
import os
import re
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from latprobe.host.descriptors import open_memory
from latprobe.host.errors import LatprobeError, UsageError
from latprobe.lab.guest import initramfs, qemu, streams, wiring
from latprobe.lab.guest.kernels import Kernel

_BOOT_S = 300
_TAIL_LINES = 60
# What every boot prints, and the guesses in a stack trace.
_NOISE = re.compile(r"is not connected to host network|e100/\w+_ucode|wiki\.debian|\]  \? ")
_HOST_ONLY_VARIABLES = {"TMPDIR", "XDG_RUNTIME_DIR", "OLDPWD", "LATPROBE_MODULE"}
# These make numpy use instructions that the guest's processor may lack.
_HOST_ONLY_VARIABLES |= {"OPENBLAS_CORETYPE", "NPY_ENABLE_CPU_FEATURES"}


@dataclass(frozen=True)
class Options:
    exact: bool
    qemu_arguments: Sequence[str]
    kernel_words: Sequence[str]
    presets: Mapping[str, str]


@dataclass(frozen=True)
class Running:
    """A guest whose command has started."""

    control: socket.socket
    stdin: socket.socket
    console: BinaryIO

    def finish(self) -> int:
        """Relays the command's streams until it ends, and returns its exit code."""
        code = streams.relay(self.control, self.stdin)
        if code is None:
            raise _failure("the guest stopped before the command ended", self.console)
        return code


def shared_folder() -> Path:
    """The current folder, unless sharing it would hide what the guest itself runs on."""
    folder = Path.cwd()
    needed = (Path("/lib/modules").resolve(), Path("/run/netns"), Path("/dev/pts"))
    if any(path.is_relative_to(folder) for path in needed) or folder.parts[1] in ("proc", "sys"):
        raise UsageError(
            f"the guest can write to the current folder, and that cannot be {folder}",
            "change to a folder of your own",
        )
    return folder


@contextmanager
def boot(
    kernel: Kernel, command: Sequence[str], folder: Path, options: Options
) -> Iterator[Running]:
    """Starts `command` in `folder` in a new guest, which lives as long as the block."""
    streams.reserve_standard_descriptors()
    _compile_latprobe()
    presets = {"LATPROBE_EXACT": str(int(options.exact)), **options.presets}
    ramdisk = initramfs.build(kernel, command, _environment(presets), folder)
    arguments = [
        *qemu.processor_arguments(kernel, options.exact),
        *("-device", "intel-iommu,intremap=on"),
        *qemu.share_arguments("host", Path("/"), slot=0x15, writable=False),
        *qemu.share_arguments("folder", folder, slot=0x16, writable=True),
        *("-device", "virtio-serial-pci,id=relay,max_ports=3,vectors=4,bus=pcie.0,addr=0x17"),
        *wiring.qemu_arguments(options.exact),
    ]
    with ExitStack() as stack:
        ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
        for end in (*ours, *theirs):
            stack.enter_context(end)
        for name, end in zip(("control", "input"), theirs, strict=True):
            arguments += ["-chardev", f"socket,id={name},fd={end.fileno()}"]
            arguments += ["-device", f"virtserialport,chardev={name},name=latprobe.{name}"]
        console = stack.enter_context(os.fdopen(open_memory("console"), "rb"))
        stack.enter_context(
            qemu.booted(
                kernel,
                ramdisk,
                [*qemu.kernel_words(options.exact), *options.kernel_words],
                [*arguments, *options.qemu_arguments],
                console.fileno(),
                [end.fileno() for end in theirs],
            )
        )
        for end in theirs:
            end.close()
        if not streams.await_start(ours[0], _BOOT_S):
            raise _failure("the guest did not boot", console)
        yield Running(ours[0], ours[1], console)


def _compile_latprobe() -> None:
    """An editable install may have no bytecode yet, and an emulated CPU is slow to make it."""
    for name, module in list(sys.modules.items()):
        if name.startswith("latprobe.") and name.count(".") == 1:
            compileall.compile_dir(module.__path__[0], quiet=2)


def _environment(presets: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in os.environ.keys() - _HOST_ONLY_VARIABLES}
    programs = Path(sys.argv[0]).resolve().parent
    path = f"{programs}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    return {**inherited, "PATH": path, **wiring.PRESETS, **presets}


def _failure(what: str, console: BinaryIO) -> LatprobeError:
    console.seek(0)
    lines = console.read().decode(errors="replace").splitlines()
    tail = [line for line in lines if line and not _NOISE.search(line)][-_TAIL_LINES:]
    return LatprobeError("\n  ".join([f"{what}; the end of its console:", *tail]))
