"""Trials of the module and the NICs. A real NIC is only listed, never opened or read."""

from collections.abc import Callable
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.interfaces import Interface, all_interfaces
from latprobe.lab.bypass.metal import require_drivable
from latprobe.lab.bypass.spare import require_spare
from latprobe.lab.bypass.take import Spare
from latprobe.module.build import require_headers
from latprobe.module.choice import ready_module, running_kernel
from latprobe.module.loader import check_loadable, is_loaded
from latprobe.module.target import find_target
from latprobe.module.toolchain import get_compiler_name, read_kernel_config

_MOST_NAMED = 4


def module() -> str:
    check_loadable()
    return "it is loaded" if is_loaded() else "the kernel would take it; it was not loaded"


def headers() -> str:
    if is_loaded():
        return "not needed: the module is loaded"
    if ready := ready_module():
        return f"not needed: {ready} is built"
    folder, release = running_kernel()
    require_headers(folder, release)
    compiler = get_compiler_name(read_kernel_config(folder))
    for name in ("make", compiler):
        programs.find(name)
    return f"{folder}, with make and {compiler}"


def readable_nic() -> str:
    names = _passing(lambda nic: find_target(nic.name), "name a PCI NIC, or use `latprobe vm`")
    return f"registers are known to be safe to read on {names}"


def iommu() -> str:
    if not any(Path("/sys/kernel/iommu_groups").glob("*")):
        raise UnsupportedError(
            "there is none, or it is off",
            "enable VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on",
        )
    return "it is on"


def spare_nic() -> str:
    def require_takeable(nic: Interface) -> None:
        device = Path("/sys/bus/pci/devices", nic.pci_address) if nic.pci_address else None
        require_drivable(Spare(nic.name, mac="", pci=device, restore=[], lock=-1))
        require_spare(nic.name)

    names = _passing(require_takeable, "add an Intel 82574 (e1000e), or use `latprobe vm`")
    try:
        programs.run(["modprobe", "--dry-run", "vfio-pci"])
    except LatprobeError:
        raise UnsupportedError("this kernel has no vfio-pci module") from None
    return f"`--take` can have {names}"


def _passing(require: Callable[[Interface], object], fix: str) -> str:
    """Names the NICs that pass. If none does, raises the reasons."""
    names, refusals = [], []
    for nic in all_interfaces():
        if nic.bus and not nic.kind:
            try:
                require(nic)
                names.append(nic.name)
            except LatprobeError as error:
                refusals.append(error)
    if names:
        return ", ".join(names)
    causes = "; ".join(error.cause for error in refusals[:_MOST_NAMED])
    fix = next((error.fix for error in refusals if error.fix), fix)
    raise UnsupportedError(causes or "this network namespace has no NIC", fix)
