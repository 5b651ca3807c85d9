"""The guest's machine: QEMU's command line, and whether KVM can run it."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from latprobe.host import programs
from latprobe.host.cache import cache_path
from latprobe.host.descriptors import open_memory
from latprobe.lab.guest import initramfs
from latprobe.lab.guest.kernels import Kernel

QEMU = "qemu-system-x86_64"
_TRIAL_S = 5
_KVM = ["-accel", "kvm,kernel-irqchip=split", "-cpu", "host", "-smp", "2"]
# The oldest model that numpy runs on: emulating wider vectors is slower, not faster.
_EMULATED_CPU = ["-cpu", "Westmere,+rdtscp,+clflushopt"]
# With a thread for each CPU, QEMU 7.2 can run stale code while the kernel patches it, and panic.
_TCG = ["-accel", "tcg,thread=single", *_EMULATED_CPU, "-smp", "2"]
_EXACT = ["-accel", "tcg", *_EMULATED_CPU, "-smp", "1", "-icount", "shift=0,sleep=off"]

_KERNEL_WORDS = [
    *("console=ttyS0", "quiet", "panic=-1", "intel_iommu=on", "iommu=pt", "tsc=reliable"),
    # These only cost time here.
    *("mitigations=off", "cryptomgr.notests", "init_on_alloc=0", "audit=0", "i8042.nokbd"),
    # QEMU reuses its translation of code that stays at one address.
    "norandmaps",
    # A busy host stalls the guest, which is no fault of the guest's.
    *("no_timer_check", "nowatchdog"),
]
# While the guest waits for the host, its clock leaps from one timer to the next.
_EXACT_KERNEL_WORDS = [
    "tsc_early_khz=1000000",
    "rcupdate.rcu_cpu_stall_suppress=1",
    "sysctl.kernel.hung_task_timeout_secs=0",
]


def processor_arguments(kernel: Kernel, exact: bool) -> list[str]:
    if exact:
        return _EXACT
    return _KVM if _kvm_boots(kernel) else _TCG


def kernel_words(exact: bool) -> list[str]:
    return _KERNEL_WORDS + (_EXACT_KERNEL_WORDS if exact else [])


def share_arguments(tag: str, folder: Path, slot: int, writable: bool) -> list[str]:
    path = str(folder).replace(",", ",,")
    access = "" if writable else ",readonly=on"
    return [
        *("-fsdev", f"local,id={tag},path={path},security_model=none,multidevs=remap{access}"),
        *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},bus=pcie.0,addr={slot:#x}"),
    ]


@contextmanager
def booted(
    kernel: Kernel,
    ramdisk: bytes,
    words: Sequence[str],
    arguments: Sequence[str],
    console: int,
    descriptors: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """A running QEMU. Its own messages and the guest's console go to the file `console`."""
    code = kernel.unpacked_image if kernel.unpacked_image.exists() else kernel.image
    with os.fdopen(open_memory("initramfs"), "wb") as image:
        image.write(ramdisk)
        image.flush()
        argv = [
            *(QEMU, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
            *("-machine", "q35,sata=off,smbus=off,vmport=off", "-m", "2G"),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-kernel", str(code), "-initrd", f"/proc/self/fd/{image.fileno()}"),
            *("-append", " ".join(words), *arguments),
        ]
        with programs.started(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=[image.fileno(), *descriptors],
            process_group=0,  # Ctrl-C is for the command
        ) as process:
            yield process


def can_open_kvm() -> bool:
    return os.access("/dev/kvm", os.R_OK | os.W_OK)


def kvm_verdict_file() -> Path:
    """It holds "works" or "fails", once a boot has been tried."""
    return cache_path("guest") / f"kvm-on-{os.uname().release}"


def _kvm_boots(kernel: Kernel) -> bool:
    """Nested in some hypervisors, /dev/kvm opens but a guest never gets anywhere."""
    if not can_open_kvm():
        return False
    verdict = kvm_verdict_file()
    if not verdict.exists():
        verdict.write_text("works" if _trial_boot(kernel, _KVM) else "fails")
    return verdict.read_text() == "works"


def _trial_boot(kernel: Kernel, processor: Sequence[str]) -> bool:
    # The end of init is a panic, and that ends QEMU.
    ramdisk = initramfs.archive({"init": b"#!/bin/busybox sh\necho reached init\n"})
    with os.fdopen(open_memory("console"), "rb") as console:
        with booted(kernel, ramdisk, _KERNEL_WORDS, processor, console.fileno()) as process:
            try:
                process.wait(_TRIAL_S)
            except subprocess.TimeoutExpired:
                return False
        console.seek(0)
        return b"reached init" in console.read()
