"""The guest's network: a router with three ports, each cabled to a host in a namespace.

A cable is a QEMU hub with two ports, so no packet has a way out of the guest.
"""

from dataclasses import dataclass

_ROUTER, _HOST = 1, 2  # the two ends of a cable, and the last number of their addresses


@dataclass(frozen=True)
class Cable:
    number: int
    host: str  # the namespace at the far end
    model: str  # QEMU's device for the router's end, and where it is plugged in
    routed: bool = True

    @property
    def port(self) -> str:
        return f"eth{self.number}"

    @property
    def host_port(self) -> str:
        return f"{self.host.lower()}0"

    def mac(self, end: int) -> str:
        return f"02:00:00:19:{self.number:02x}:{end:02x}"

    def ipv4(self, end: int) -> str:
        return f"198.19.{self.number}.{end}"

    def ipv6(self, end: int) -> str:
        return f"2001:2:0:19{self.number:02x}::{end}"


A = Cable(0, "A", "e1000e,bus=switch-down")
# Slots from 0x19 up have other INTx lines than the low ones, where added devices land.
B = Cable(1, "B", "i82559er,bus=pcie.0,addr=0x19")
C = Cable(2, "C", "e1000e,bus=spare-port", routed=False)
CABLES = (A, B, C)

PRESETS = {
    "LATPROBE_GUEST": "1",
    "LATPROBE_ROUTE_IN": A.port,
    "LATPROBE_ROUTE_OUT": B.port,
    "LATPROBE_ROUTE_FROM": A.host,
    "LATPROBE_ROUTE_TO": B.ipv4(_HOST),
    "LATPROBE_ROUTE_TO6": B.ipv6(_HOST),
    "LATPROBE_RTT_TAKE": C.port,
    "LATPROBE_RTT_PEER": C.host,
    "LATPROBE_RTT_ADDRESS": C.ipv4(_ROUTER),
    "LATPROBE_RTT_PEER_ADDRESS": C.ipv4(_HOST),
}


def qemu_arguments(exact: bool) -> list[str]:
    devices = [
        "pcie-root-port,id=root-port,bus=pcie.0,addr=0x10,chassis=101",
        "x3130-upstream,id=switch-up,bus=root-port",
        "xio3130-downstream,id=switch-down,bus=switch-up,chassis=102",
        "pcie-root-port,id=spare-port,bus=pcie.0,addr=0x11,chassis=103",
    ]
    # virtio-net sends when the host gets round to it, unless a timer on the guest's clock does.
    virtio = "virtio-net-pci,ioeventfd=off" + (",tx=timer,x-txtimer=1000" if exact else "")
    arguments = []
    for cable in CABLES:
        host_model = f"{virtio},bus=pcie.0,addr={0x12 + cable.number:#x}"
        for end, name, model in (
            (_ROUTER, cable.port, cable.model),
            (_HOST, cable.host_port, host_model),
        ):
            arguments += ["-netdev", f"hubport,id=cable-{name},hubid={1900 + cable.number}"]
            devices.append(f"{model},id={name},netdev=cable-{name},mac={cable.mac(end)},romfile=")
    return arguments + [word for device in devices for word in ("-device", device)]


def placements() -> dict[str, str]:
    """For each NIC's MAC address, the words of `ip link set` that put it in its place."""
    places = {}
    for cable in CABLES:
        places[cable.mac(_ROUTER)] = f"name {cable.port}"
        places[cable.mac(_HOST)] = f"netns {cable.host} name {cable.host_port}"
    return places


def ip_batches() -> dict[str, list[str]]:
    """Commands for `ip -batch`: those that make the namespaces, the router's, and each host's."""
    router = ["link set lo up"]
    batches = {"namespaces": [f"netns add {cable.host}" for cable in CABLES], "router": router}
    for cable in CABLES:
        host = batches[cable.host] = ["link set lo up", *_addressed(cable, cable.host_port, _HOST)]
        if not cable.routed:
            router += [f"link set {cable.port} addrgenmode none", f"link set {cable.port} up"]
            continue
        router += _addressed(cable, cable.port, _ROUTER)
        router += _neighbour(cable, cable.port, _HOST)
        host += _neighbour(cable, cable.host_port, _ROUTER)
        host += [f"route add default via {via(_ROUTER)}" for via in (cable.ipv4, cable.ipv6)]
    return batches


def _addressed(cable: Cable, port: str, end: int) -> list[str]:
    return [
        f"link set {port} up",
        f"address add {cable.ipv4(end)}/24 dev {port}",
        f"address add {cable.ipv6(end)}/64 dev {port} nodad",
    ]


def _neighbour(cable: Cable, port: str, end: int) -> list[str]:
    """Permanent entries, so that no timed packet waits for ARP."""
    return [
        f"neighbour add {address} lladdr {cable.mac(end)} dev {port}"
        for address in (cable.ipv4(end), cable.ipv6(end))
    ]
