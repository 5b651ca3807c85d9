"""Rules that every packet is tested against and none matches, for iptables and nftables."""

import ipaddress

from latprobe.host import programs
from latprobe.host.netns import Namespace
from latprobe.lab.traffic.senders import Address

_FIRST = {False: ipaddress.ip_address("198.19.128.1"), True: ipaddress.ip_address("2001:db8::1")}


def idle_sources(count: int, ipv6: bool) -> list[Address]:
    """The source addresses that the rules drop. No private network uses them."""
    return [_FIRST[ipv6] + n for n in range(count)]


def restorer(ipv6: bool) -> str:
    return "ip6tables-restore" if ipv6 else "iptables-restore"


def iptables_version(ipv6: bool) -> str:
    """With its back end, as in `iptables v1.8.9 (nf_tables)`."""
    return programs.run([restorer(ipv6), "--version"]).strip().replace("-restore", "")


def nft_version() -> str:
    return " ".join(programs.run(["nft", "--version"]).split()[:2])


def add_idle_rules(namespace: Namespace, chain: str, count: int, ipv6: bool) -> None:
    """Appends iptables rules. For none, it leaves the namespace without a firewall."""
    if count:
        load_iptables(namespace, count, ipv6, chain)


def load_iptables(namespace: Namespace, count: int, ipv6: bool, chain: str = "INPUT") -> None:
    rules = "".join(f"-A {chain} -s {source} -j DROP\n" for source in idle_sources(count, ipv6))
    table = f"*filter\n:{chain} ACCEPT [0:0]\n{rules}COMMIT\n"
    namespace.run([restorer(ipv6), "--noflush"], table)


def load_nft_list(namespace: Namespace, count: int, ipv6: bool) -> None:
    _load_nft(namespace, ipv6, "", list(map(str, idle_sources(count, ipv6))))


def load_nft_set(namespace: Namespace, count: int, ipv6: bool) -> None:
    """One rule, which looks the source up in a set of `count` addresses."""
    listed = ",\n".join(map(str, idle_sources(count, ipv6)))
    elements = f"elements = {{ {listed} }}" if count else ""
    kind = "ipv6_addr" if ipv6 else "ipv4_addr"
    _load_nft(namespace, ipv6, f"set idle {{\ntype {kind}\n{elements}\n}}", ["@idle"])


def _load_nft(namespace: Namespace, ipv6: bool, sets: str, sources: list[str]) -> None:
    family = "ip6" if ipv6 else "ip"
    lines = [
        f"table {family} latprobe {{",
        sets,
        "chain input {",
        "type filter hook input priority filter",
        *(f"{family} saddr {source} drop" for source in sources),
        "}",
        "}\n",
    ]
    namespace.run(["nft", "-f", "-"], "\n".join(lines))
