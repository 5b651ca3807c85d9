"""A NIC's settings, as shell commands that put them back on the interface named $1."""

import re
import shlex
from pathlib import Path
from typing import Any

from latprobe.host import programs
from latprobe.host.errors import LatprobeError
from latprobe.host.machine import read_setting
from latprobe.host.offloads import get_offloads

_FORCED = r"(?=.*Auto-negotiation: off)"
# By ethtool's option that sets them: the options that show them, and where each value stands.
_DRIVER_SETTINGS: dict[str, tuple[list[str], dict[str, str]]] = {
    "-G": (["-g"], {"rx": r"Current.*?^RX:\s+(\d+)", "tx": r"Current.*?^TX:\s+(\d+)"}),
    "-C": (["-c"], {"rx-usecs": r"^rx-usecs:\s+(\d+)"}),
    "-A": (["-a"], {"autoneg": r"^Auto\w+:\s+(\w+)", "rx": r"^RX:\s+(\w+)", "tx": r"^TX:\s+(\w+)"}),
    "-s": (
        [],
        {
            "wol": r"^\s+Wake-on: (\w+)",
            "speed": r"Speed: (\d+)" + _FORCED,
            "duplex": r"Duplex: (Full|Half)" + _FORCED,
            "autoneg": r"Speed: \d.*Auto-negotiation: (off)",
        },
    ),
}


def driver_settings(name: str) -> list[str]:
    """What the driver forgets when it loses the device."""
    offloads = [f"{key} {'on' if on else 'off'}" for key, on in get_offloads(name).items()]
    commands = [f'ethtool -K "$1" {" ".join(offloads)}']
    for change, (show, patterns) in _DRIVER_SETTINGS.items():
        try:
            shown = programs.run(["ethtool", *show, name])
        except LatprobeError:  # the driver has no such settings
            continue
        found = {key: re.search(pattern, shown, re.M | re.S) for key, pattern in patterns.items()}
        if words := " ".join(f"{key} {match[1].lower()}" for key, match in found.items() if match):
            commands.append(f'ethtool {change} "$1" {words}')
    return commands


def link_settings(link: dict[str, Any]) -> list[str]:
    """What the kernel forgets when an interface leaves its namespace or its driver."""
    words = ["address", link["address"], "mtu", link["mtu"], "group", link["group"]]
    words += ["txqueuelen", link.get("txqlen", 0), "alias", link.get("ifalias", "")]
    for flag, word in (("PROMISC", "promisc"), ("ALLMULTI", "allmulticast")):
        words += [word, "on" if flag in link["flags"] else "off"]
    words += ["arp", "off" if "NOARP" in link["flags"] else "on"]
    commands = [f'ip link set dev "$1" {shlex.join(map(str, words))}']
    for family in ("ipv4", "ipv6"):
        folder = Path("/proc/sys/net", family, "conf")
        for path in sorted((folder / link["ifname"]).glob("*")):
            value = read_setting(path)
            is_writable = path.stat().st_mode & 0o200
            if is_writable and value not in (None, read_setting(folder / "default" / path.name)):
                commands.append(f"echo {shlex.quote(str(value))} >{shlex.quote(str(path))}")
    if "UP" in link["flags"]:
        commands.append('ip link set dev "$1" up')
    return commands
