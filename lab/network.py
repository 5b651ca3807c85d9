"""Private networks of namespaces joined by veth. They have no way out and no name to clean up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise

from latprobe.host.netns import Namespace

LEFT = "left0"  # each host's port towards the first host
RIGHT = "right0"
# With one index at both ends, the kernel may take a second to act on a veth's coming up.
_LEFT_INDEX, _RIGHT_INDEX = 101, 102


@dataclass(frozen=True)
class Host:
    namespace: Namespace
    ipv4: str
    ipv6: str

    def address(self, ipv6: bool) -> str:
        return self.ipv6 if ipv6 else self.ipv4


def _ipv4(link: int, end: int) -> str:
    return f"198.18.{link}.{end}"  # RFC 2544 keeps this range for benchmarks


def _ipv6(link: int, end: int) -> str:
    return f"2001:2:0:{link}::{end}"  # and RFC 5180 this one


def _mac(link: int, end: int) -> str:
    return f"02:00:00:00:{link:02x}:{end:02x}"


def _port(name: str, link: int, end: int, beyond: range) -> list[str]:
    """Brings a port up, with its neighbour known and routes to the links beyond it."""
    commands = [
        f"link set dev {name} addrgenmode none",
        f"link set dev {name} up",
        f"address add {_ipv4(link, end)}/24 dev {name}",
        f"address add {_ipv6(link, end)}/64 dev {name} nodad",
    ]
    for address, prefix in ((_ipv4, 24), (_ipv6, 64)):
        peer = address(link, 3 - end)
        commands.append(f"neighbour add {peer} lladdr {_mac(link, 3 - end)} dev {name}")
        commands += [f"route add {address(far, 0)}/{prefix} via {peer}" for far in beyond]
    return commands


@contextmanager
def chain(length: int, left: str = LEFT, right: str = RIGHT) -> Iterator[list[Host]]:
    """`length` hosts in a row; the inner ones are routers. `left`, `right` name interfaces."""
    with ExitStack() as stack:
        namespaces = [stack.enter_context(Namespace.create()) for _ in range(length)]
        for namespace in namespaces:  # so that IPv6 has had its say before any packet is timed
            namespace.set_sysctl("net/ipv6/conf/default/mldv2_unsolicited_report_interval", 1)
        for router in namespaces[1:-1]:
            router.set_sysctl("net/ipv4/ip_forward", 1)
            router.set_sysctl("net/ipv6/conf/all/forwarding", 1)
        setups = [["link set lo up"] for _ in namespaces]
        for link, (_, peer) in enumerate(pairwise(namespaces)):
            setups[link] += [
                f"link add name {right} index {_RIGHT_INDEX} address {_mac(link, 1)} type veth"
                f" peer name {left} index {_LEFT_INDEX} address {_mac(link, 2)}"
                f" netns {peer.path}",
                *_port(right, link, 1, range(link + 1, length - 1)),
            ]
            setups[link + 1] += _port(left, link, 2, range(link))
        for namespace, commands in zip(namespaces, setups, strict=True):
            namespace.configure(*commands)
        ends = [(0, 1)] + [(link, 2) for link in range(length - 1)]
        yield [Host(n, _ipv4(*end), _ipv6(*end)) for n, end in zip(namespaces, ends, strict=True)]
