"""Builds the guest's initramfs in memory: busybox, the first drivers, and this boot's settings."""

import lzma
import os
import shlex
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import missing_package
from latprobe.host.native import BUILT
from latprobe.lab.guest import streams, wiring
from latprobe.lab.guest.kernels import Kernel

# virtio_console is early because its ports appear some time after it has loaded.
_DRIVERS = "virtio_pci virtio_console 9pnet_virtio 9p overlay e1000e e100 virtio_net".split()  # noqa: SIM905
_HERE = Path(__file__).parent


def build(
    kernel: Kernel, command: Sequence[str], environment: Mapping[str, str], folder: Path
) -> bytes:
    """An initramfs that runs `command` in `folder`."""
    files = {
        "init": (_HERE / "init.sh").read_bytes(),
        "guest/start.sh": (_HERE / "start.sh").read_bytes(),
        "guest/settings": os.fsencode(_settings(kernel, command, environment, folder)),
    }
    for name, commands in wiring.ip_batches().items():
        files[f"guest/{name}.ip"] = "".join(f"{line}\n" for line in commands).encode()
    for order, path in enumerate(_driver_files(kernel)):
        code = path.read_bytes()
        name = f"modules/{order:02}.{path.name.partition('.')[0]}"
        files[name] = lzma.decompress(code) if path.suffix == ".xz" else code
    return archive(files)


def archive(files: Mapping[str, bytes]) -> bytes:
    """`files` and busybox, in cpio's "newc" format."""
    busybox = Path(programs.find("busybox")).read_bytes()
    if b"/ld-linux" in busybox[:4096]:
        raise missing_package("a statically linked busybox", "busybox-static")
    files = {"bin/busybox": busybox, **files}
    folders = sorted({os.path.dirname(name) for name in files} - {""})  # noqa: PTH120
    entries = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()]
    packed = bytearray()
    for inode, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + f"{name}\0"
        for part in (header.encode(), data):
            packed += part + bytes(-len(part) % 4)
    return bytes(packed)


def _driver_files(kernel: Kernel) -> list[Path]:
    """The drivers that are not built in, each after those that it needs."""
    listing = programs.run(
        [
            *("modprobe", "--config", os.devnull, "--dirname", kernel.root),
            *("--set-version", kernel.release, "--show-depends", "--all", *_DRIVERS),
        ]
    )
    lines = [line for line in listing.splitlines() if line.startswith("insmod ")]
    # Each line ends with the options that the host's own command line has for that module.
    names = (line.split(f"{kernel.modules}/")[1].split()[0] for line in lines)
    return [kernel.modules / name for name in dict.fromkeys(names)]


def _settings(
    kernel: Kernel, command: Sequence[str], environment: Mapping[str, str], folder: Path
) -> str:
    """Shell definitions for init.sh and start.sh."""
    python = Path(sys.prefix).resolve()
    variables = {
        "modules": kernel.modules,
        "folder": folder,
        "python": python if folder in python.parents else "",
        "ip": programs.find("ip"),
        "modprobe": programs.find("modprobe"),
        "hosts": " ".join(cable.host for cable in wiring.CABLES),
        "router_ports": " ".join(cable.port for cable in wiring.CABLES),
        "first_spare": len(wiring.CABLES),
    }
    assignments = [f"{name}={value}" for name, value in environment.items()]
    relay = shlex.join(["env", "-i", "--", *assignments, str(BUILT / "guest-relay")])
    arguments = shlex.join([*streams.relay_arguments(), *command])
    cases = "".join(f"{mac}) place='{to}';; " for mac, to in wiring.placements().items())
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    lines.append(f"find_place() {{ case $1 in {cases}*) place=;; esac; }}")
    lines.append(f'start_relay() {{ exec {relay} "$@" {arguments}; }}')
    return "\n".join(lines) + "\n"
