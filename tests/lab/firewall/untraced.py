"""Reference costs of rules: end-to-end timings on their own networks, without probes."""

import subprocess
from pathlib import Path

import numpy as np

# $1: the program, $2: packets, then the rule counts.
_SCRIPT = r"""
set -e
program=$1 packets=$2
shift 2
mount -t tmpfs run /run
ip netns add far
ip link add name near0 type veth peer name far0 netns far
printf 'address add 10.9.0.2/24 dev near0\nlink set near0 up\n' | ip -batch -
printf 'address add 10.9.0.1/24 dev far0\nlink set far0 up\n' | ip -n far -batch -
rules() {
    i=0
    while [ $i -lt $2 ]; do printf -- "$1\n" $((i / 250)) $((i % 250 + 1)); i=$((i + 1)); done
}
for n; do
    { printf '*filter\n:INPUT ACCEPT\n'; rules '-A INPUT -s 10.8.%d.%d -j DROP' $n
      echo COMMIT; } | iptables-restore
    echo iptables $($program /run/netns/far 10.9.0.2 $packets)
done
printf '*filter\nCOMMIT\n' | iptables-restore
for n; do
    { printf 'flush ruleset\ntable ip t {\nchain c {\ntype filter hook input priority 0\n'
      rules 'ip saddr 10.8.%d.%d drop' $n; printf '}\n}\n'; } | nft -f -
    echo nftables $($program /run/netns/far 10.9.0.2 $packets)
done
"""


# $1: the program, $2: an iptables-save file for the router, $3: `new` or nothing.
_ROUTER_SCRIPT = r"""
set -e
mount -t tmpfs run /run
echo 1 >/proc/sys/net/ipv4/ip_forward
for n in 1 2; do
    ip netns add host$n
    ip link add name eth$n type veth peer name eth0 netns host$n
    printf "address add 10.9.$n.1/24 dev eth$n\nlink set eth$n up\n" | ip -batch -
    printf "address add 10.9.$n.2/24 dev eth0\nlink set eth0 up\n" | ip -n host$n -batch -
    ip -n host$n route add default via 10.9.$n.1
done
nsenter --net=/run/netns/host2 $1 /run/netns/host1 10.9.2.2 100 $3
iptables-restore <$2
nsenter --net=/run/netns/host2 $1 /run/netns/host1 10.9.2.2 100 $3
"""


def _compile(output_directory):
    program = Path(output_directory, "untraced")
    subprocess.run(["gcc", "-O2", "-o", program, Path(__file__).with_suffix(".c")], check=True)
    return program


def measure_forwarding_cost(test_host, rules_path, new_flows):
    """Return the ns that the rules add to a packet that is forwarded from eth1 to eth2."""
    arguments = [_compile(rules_path.parent), rules_path, "new" if new_flows else ""]
    command = ["unshare", "--mount", "--net", "sh", "-c", _ROUTER_SCRIPT, "sh", *arguments]
    without_rules_ns, with_rules_ns = map(int, test_host.output(command).split())
    return with_rules_ns - without_rules_ns


def untraced_command(output_directory, counts, packets):
    arguments = map(str, [_compile(output_directory), packets, *counts])
    return ["unshare", "--mount", "--net", "sh", "-c", _SCRIPT, "sh", *arguments]


def untraced_slopes(output, counts):
    lines = [line.split() for line in output.splitlines()]
    return {
        firewall: np.polyfit(counts, [int(ns) for name, ns in lines if name == firewall], 1)[0]
        for firewall in ("iptables", "nftables")
    }
