"""Hands a taken NIC to vfio-pci, and drives it from this process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.guardian import undo
from latprobe.host.links import LINK_TIMEOUT_S
from latprobe.host.machine import read_setting
from latprobe.host.native import library
from latprobe.host.netns import Namespace
from latprobe.lab.bypass.port import Port, mac_bytes, opened
from latprobe.lab.bypass.settings import driver_settings
from latprobe.lab.bypass.take import Spare

_INTEL_82574 = {("0x8086", "0x10d3"), ("0x8086", "0x10f6")}
_HARMLESS_DRIVERS = ("pcieport", "pci-stub")

# $1: the interface's name; $2: the device's folder; $3: its driver's; $4: its driver_override.
_GIVE_BACK = """
bdf=${2##*/}
printf '%s\\n' "$4" >"$2/driver_override"
[ "$2/driver" -ef "$3" ] && exit
[ ! -e "$2/driver" ] || echo "$bdf" >"$2/driver/unbind"
echo "$bdf" >"$3/bind" || exit
[ ! -e /run/udev/control ] || udevadm settle --timeout=1
for found in "$2"/net/*; do
    [ "${found##*/}" = "$1" ] || ip link set dev "${found##*/}" down name "$1" || exit
done
"""


def require_drivable(nic: Spare) -> Path:
    """The NIC's PCI device, if `metal` can drive it. Changes nothing."""
    device = nic.pci
    if not device or tuple(read_setting(device / f) for f in ("vendor", "device")) not in (
        _INTEL_82574
    ):
        raise UnsupportedError(f"{nic.name} is not an Intel 82574 (e1000e), which metal drives")
    if not (device / "iommu_group").exists():
        raise UnsupportedError(
            f"{nic.name} is not behind an IOMMU",
            "enable VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on",
        )
    for other in (device / "iommu_group/devices").iterdir():
        driver = other / "driver"
        is_busy = driver.exists() and driver.resolve().name not in _HARMLESS_DRIVERS
        if is_busy and other.name != device.name:
            raise UnsupportedError(
                f"{nic.name} shares its IOMMU group with {other.name}", "move it to another slot"
            )
    # A driver makes its interface in the first namespace, which is that of the kernel's threads.
    if read_setting("/proc/2/comm") != "kthreadd" or not Path("/proc/2/ns/net").samefile(
        "/proc/thread-self/ns/net"
    ):
        raise UnsupportedError(
            f"{nic.name} could not be given back to this network namespace",
            "run latprobe outside containers and `ip netns exec`",
        )
    return device


@contextmanager
def metal_port(nic: Spare, namespace: Namespace) -> Iterator[Port]:
    """`namespace` is the one that `taken` gave. The NIC does not return to it."""
    device = require_drivable(nic)
    native = library("bypass")
    with namespace.entered():
        settings = driver_settings(nic.name)
    group = Path("/dev/vfio", (device / "iommu_group").resolve().name)
    with (
        _vfio_loaded(),
        _bound_to_vfio(nic, device, settings),
        opened(native.e1000e_open, bytes(group), device.name.encode(), mac_bytes(nic.mac)) as port,
    ):
        deadline = time.monotonic() + LINK_TIMEOUT_S
        while not native.e1000e_has_link(port):
            if time.monotonic() > deadline:
                raise UnsupportedError(f"{nic.name} has no link", "check its cable and the far end")
            time.sleep(0.02)
        yield Port(port, nic.mac, "VFIO, Intel 82574")


@contextmanager
def _vfio_loaded() -> Iterator[None]:
    modules = ["vfio_iommu_type1", "vfio-pci"]
    try:
        plan = programs.run(["modprobe", "--dry-run", "--verbose", "--all", *modules])
    except LatprobeError:
        raise UnsupportedError("this kernel has no vfio-pci module") from None
    files = [line.split()[1] for line in plan.splitlines() if line.startswith("insmod")]
    missing = dict.fromkeys(Path(file).name.partition(".")[0] for file in files)
    # One that is busy by then has found another user.
    with undo('[ $# = 0 ] || rmmod "$@" || true', *reversed(missing)):
        programs.run(["modprobe", "--all", *modules])
        yield


@contextmanager
def _bound_to_vfio(nic: Spare, device: Path, settings: list[str]) -> Iterator[None]:
    driver = (device / "driver").resolve()
    override = (read_setting(device / "driver_override") or "").replace("(null)", "")
    with undo(_GIVE_BACK + " &&\n".join(settings), nic.name, device, driver, override):
        try:
            (device / "driver_override").write_text("vfio-pci")
            (driver / "unbind").write_text(device.name)
            Path("/sys/bus/pci/drivers/vfio-pci/bind").write_text(device.name)
        except OSError as error:
            raise UnsupportedError(
                f"cannot give {nic.name} to vfio-pci: {error.strerror}"
            ) from None
        yield
