"""The stacks by name, in the order that they run: `metal` is last, as it ends the kernel's turn."""

KERNEL = ("icmp", "udp", "tcp", "udp-poll", "tcp-poll")
BYPASS = ("af-xdp", "metal")
ALL = KERNEL + BYPASS


def protocol_of(stack: str, pings: bool = False) -> str:
    if stack in BYPASS:
        return "icmp" if pings else "udp"
    return stack.removesuffix("-poll")


def polls(stack: str) -> bool:
    return stack in BYPASS or stack.endswith("-poll")
