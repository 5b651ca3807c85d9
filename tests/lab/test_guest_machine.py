"""What a command finds in the guest, on the boots that all tests share."""

import json
import subprocess
from pathlib import Path

import pytest

from latprobe.lab.guest.kernels import fetch_kernel


def test_the_kernel_is_the_one_asked_for(guest):
    release = guest.output("uname -r").strip()
    assert release.startswith(f"{guest.kernel}.")
    assert release == fetch_kernel(guest.kernel).release
    assert guest.output("nproc") == "2\n"


@pytest.mark.parametrize("target", ["$LATPROBE_ROUTE_TO", "$LATPROBE_ROUTE_TO6"])
def test_a_ping_from_a_to_b_crosses_one_router(guest, target):
    assert "ttl=63" in guest.output(f"ip netns exec $LATPROBE_ROUTE_FROM ping -c1 {target}")


def test_the_routers_ports_are_the_papers(guest):
    script = "cd /sys/class/net; for n in eth0 eth1 eth2; do realpath $n/device/driver; done"
    assert [Path(line).name for line in guest.output(script).split()] == [
        "e1000e",
        "e100",
        "e1000e",
    ]
    path = guest.output("realpath /sys/class/net/eth0/device")
    assert path.count("/0000:") == 4  # root port, both ports of the switch, NIC


def test_the_spare_port_is_free_to_take(guest):
    (port,) = json.loads(guest.output("ip -json address show $LATPROBE_RTT_TAKE"))
    assert port["addr_info"] == []
    assert len(guest.output("ls /sys/class/net/eth2/device/iommu_group/devices").split()) == 1


def test_modules_load_on_demand(guest):
    script = """
        ip link add v0 type veth peer v1
        ip link add link v0 name v0.5 type vlan id 5
        ip link add br0 type bridge
        ip link add vx0 type vxlan id 1 dstport 4789
        tc qdisc add dev v0 root netem delay 1ms
        nft add table inet t
    """
    guest.output(["unshare", "--net", "sh", "-ec", script])


def test_tracing_and_headers_are_in_place(guest):
    assert "function_graph" in guest.output("cat /sys/kernel/tracing/available_tracers")
    guest.output("test -s /sys/kernel/btf/vmlinux && grep -q ' /sys/fs/bpf bpf ' /proc/mounts")
    guest.output("test -x /lib/modules/$(uname -r)/build/scripts/mod/modpost")


def test_only_writes_to_the_current_folder_last(guest, tmp_path):
    elsewhere = Path(__file__).with_name("written-by-the-guest")
    shared = tmp_path / "shared"
    for text in ("first", "second, and longer"):
        shared.write_text(text)
        assert guest.output(f"cat {shared}; echo back > {shared}; touch {elsewhere}") == text
        assert shared.read_text() == "back\n"
    assert not elsewhere.exists()


def test_an_instruction_takes_one_nanosecond(exact_guest, tmp_path):
    source = """
        #include <stdio.h>
        #include <time.h>
        int main(void) {
            for (int round = 0; round < 20; round++) {
                struct timespec a, b;
                long turns = 250000;
                clock_gettime(CLOCK_MONOTONIC, &a);
                __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns));
                clock_gettime(CLOCK_MONOTONIC, &b);
                printf("%ld ", (b.tv_sec - a.tv_sec) * 1000000000 + b.tv_nsec - a.tv_nsec);
            }
        }
    """
    subprocess.run(["gcc", "-xc", "-o", tmp_path / "loop", "-"], input=source.encode(), check=True)
    uninterrupted = min(map(int, exact_guest.output([tmp_path / "loop"]).split()))
    assert uninterrupted == pytest.approx(500_000, rel=0.001)
    assert exact_guest.output("nproc") == "1\n"


def test_five_minutes_of_the_exact_clock_racing_upset_nothing(exact_guest):
    exact_guest.output("sleep 300")
    assert "ttl=63" in exact_guest.output("ip netns exec A ping -c1 $LATPROBE_ROUTE_TO")


def test_the_agent_runs_latprobe_and_python(guest):
    def add(a, b):
        return a + b

    assert guest.call(add, 1, 2) == 3
    assert guest.python("print(input()); raise SystemExit(4)", input="x").returncode == 4
    assert "Usage: latprobe" in guest.latprobe("--help").stdout
    with pytest.raises(subprocess.TimeoutExpired):
        guest.run("sleep 100", timeout=0.2)
    assert guest.output("echo $X", env={"X": "alive"}) == "alive\n"


def test_a_kernel_warning_is_noticed(guest):
    guest.output("echo 'WARNING: planted by a test' > /dev/kmsg")
    assert "planted" in guest.new_trouble()
