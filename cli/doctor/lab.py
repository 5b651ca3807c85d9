"""Trials of what latprobe measures on: private networks, AF_XDP, firewalls and the guest."""

from contextlib import suppress

from latprobe.cli.doctor.checks import Untried
from latprobe.host import programs
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.machine import read_setting
from latprobe.host.netns import Namespace
from latprobe.lab.bypass.xdp import xdp_port
from latprobe.lab.firewall import idle
from latprobe.lab.firewall.xdp_filter import xdp_filtering
from latprobe.lab.guest import initramfs, kernels, qemu
from latprobe.lab.network import RIGHT, chain
from latprobe.module.loader import kernel_has_modules

_NEWEST_GUEST = "6.12"


def namespaces() -> str:
    with Namespace.create():
        programs.find("ip")
    _spare_modules("veth")
    with chain(2):
        return "a private network can be made"


def af_xdp() -> str:
    programs.find("ethtool")
    _spare_modules("veth")
    with chain(2) as (near, _), xdp_port(near.namespace, RIGHT, None):
        return "a socket and its XDP program attach to a private veth"


def iptables() -> str:
    programs.find(idle.restorer(ipv6=False))
    _spare_modules("nf_tables", "nft_compat", "ip_tables", "iptable_filter")
    with Namespace.create() as private:
        idle.load_iptables(private, 1, ipv6=False)
    return f"{idle.iptables_version(ipv6=False)} loads a rule on a private network"


def nftables() -> str:
    programs.find("nft")
    _spare_modules("nf_tables")
    with Namespace.create() as private:
        idle.load_nft_list(private, 1, ipv6=False)
    return f"{idle.nft_version()} loads a rule on a private network"


def xdp_filter() -> str:
    programs.find("xdp-filter")
    _spare_modules("veth")
    with chain(2) as (_, near), xdp_filtering(near.namespace, 0, ipv6=False):
        return "it attaches to a private veth"


def guest() -> str:
    for name in (qemu.QEMU, "modprobe", "ip"):
        programs.find(name)
    initramfs.archive({})
    if cached := kernels.cached_series():
        return f"QEMU is there, and Linux {' and '.join(cached)} in the cache"
    return f"QEMU is there; the first boot fetches {kernels.image_package(_NEWEST_GUEST)}"


def kvm() -> str:
    if not qemu.can_open_kvm():
        raise UnsupportedError(
            "/dev/kvm is missing, or closed to this user",
            "enable virtualisation in the firmware, and join the group kvm",
        )
    verdict = read_setting(qemu.kvm_verdict_file())
    if verdict is None:
        raise Untried("/dev/kvm is open; the first `latprobe vm` tries a boot on it")
    if verdict != "works":
        raise UnsupportedError(
            "a trial boot on it got nowhere, as happens inside some hypervisors",
            f"to have it tried again, delete {qemu.kvm_verdict_file()}",
        )
    return "a guest has booted on it"


def _spare_modules(*names: str) -> None:
    """Gives a trial up if the kernel might load one of those modules for it, and keep it."""
    for name in names if kernel_has_modules() else ():
        plan = ""
        with suppress(LatprobeError):  # there is no such module, and the trial will say so
            plan = programs.run(["modprobe", "--dry-run", "--verbose", name])
        if "insmod" in plan:
            raise Untried(f"the kernel has the module {name}, and loads it on first use")
