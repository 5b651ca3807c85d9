"""Network interfaces by name, with the checks that every command makes on one."""

from dataclasses import dataclass
from pathlib import Path

from latprobe.host.errors import UnsupportedError, UsageError
from latprobe.host.netns import Namespace


@dataclass(frozen=True)
class Interface:
    name: str
    index: int
    kind: str | None  # veth, bridge, vlan...; None for a device that a driver found
    bus: str | None
    device: str | None  # its name on that bus, such as 0000:03:00.0 or virtio0
    up: bool
    carrier: bool
    is_bridged: bool  # it is a bridge, or a port of one or of a bond
    xdp_program: int | None
    xdp_mode: str | None

    @property
    def pci_address(self) -> str | None:
        """The PCI function that it is, or None for a virtual, USB or platform interface."""
        if self.bus == "virtio" and self.device:
            parent = Path("/sys/bus/virtio/devices", self.device).resolve().parent
            return parent.name if (parent / "subsystem").resolve().name == "pci" else None
        return self.device if self.bus == "pci" else None

    @property
    def pci_directory(self) -> Path | None:
        """That function's folder in sysfs."""
        return Path("/sys/bus/pci/devices", address) if (address := self.pci_address) else None

    @property
    def pci_driver(self) -> str | None:
        """The driver that is bound to that function; for virtio-net it is virtio-pci."""
        return (folder / "driver").resolve().name if (folder := self.pci_directory) else None

    def require_up(self) -> None:
        if not self.up:
            raise UnsupportedError(f"{self.name} is down", f"ip link set {self.name} up")
        if not self.carrier:
            raise UnsupportedError(f"{self.name} has no link", "check its cable and the far end")


def all_interfaces(namespace: Namespace | None = None) -> list[Interface]:
    if namespace is None:
        with Namespace() as own:
            return all_interfaces(own)
    return [
        Interface(
            name=link["ifname"],
            index=link["ifindex"],
            kind=link.get("linkinfo", {}).get("info_kind"),
            bus=link.get("parentbus"),
            device=link.get("parentdev"),
            up="UP" in link["flags"],
            carrier="LOWER_UP" in link["flags"],
            is_bridged="master" in link or link.get("linkinfo", {}).get("info_kind") == "bridge",
            xdp_program=link.get("xdp", {}).get("prog", {}).get("id"),
            xdp_mode={1: "native", 2: "generic", 3: "offloaded", 4: "several"}.get(
                link.get("xdp", {}).get("mode")
            ),
        )
        for link in namespace.query("link", "show")
    ]


def find_interface(name: str, namespace: Namespace | None = None) -> Interface:
    interfaces = all_interfaces(namespace)
    for interface in interfaces:
        if interface.name == name:
            return interface
    names = ", ".join(interface.name for interface in interfaces[:20])
    raise UsageError(f"there is no interface named {name!r}", f"choose one of: {names}")
