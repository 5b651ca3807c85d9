"""Attaching latprobe's XDP program: offloads, jumbo frames and link resets."""

import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from latprobe.host.interfaces import find_interface
from latprobe.lab.network import LEFT, RIGHT, chain
from latprobe.measure.xdp import choose_xdp
from tests.support.cli import assert_refused, latprobe, report
from tests.support.guest import KERNELS, Guest
from tests.support.places import Here, named_chain

# vmxnet3 is the one QEMU model whose driver has LRO.
LRO_NIC = ["-netdev", "hubport,id=lro,hubid=0", "-device", "vmxnet3,netdev=lro"]


@pytest.mark.parametrize("kernel", KERNELS)
def test_generic_xdp_restores_lro_on_lower_devices(kernel):
    def get_lro_states():
        commands = [
            "ethtool -k eth3",
            "ethtool -k bond0",
            "ip netns exec inner ethtool -k macvlan0",
        ]
        pattern = r"large-receive-offload: (.*)"
        return [re.search(pattern, guest.output(command))[1] for command in commands]

    with Guest(kernel, vm_args=[f"--qemu-arg={word}" for word in LRO_NIC]) as guest:
        guest.output(
            "set -e; ip link add bond0 type bond; ip link set eth3 master bond0;"
            " ip link set bond0 up; ip netns add inner;"
            " ip link add macvlan0 link bond0 netns inner type macvlan;"
            " ip -netns inner link set macvlan0 up"
        )
        # Forwarding has turned LRO off. ethtool fails on an upper device until the lower has it.
        guest.run("ip netns exec inner ethtool -K macvlan0 lro on; ethtool -K bond0 lro on")
        guest.output("ethtool -K eth3 lro on")
        expected = get_lro_states()
        assert expected[:2] == ["on", "on"]
        for target in (["eth3"], ["bond0"], ["macvlan0", "--netns", "inner"]):
            # The command runs while the program is attached.
            command = ["sh", "-c", "nsenter -t 1 -n ethtool -k eth3 >attached.txt"]
            guest.latprobe("rx", "--xdp", "generic", "--in", *target, "--", *command)
            assert "large-receive-offload: off" in guest.output("cat attached.txt; rm attached.txt")
            assert get_lro_states() == expected, target


def test_native_xdp_accepts_jumbo_frames():
    with named_chain(Here(), 2) as (near, far):
        for host, name in ((near, RIGHT), (far, LEFT)):
            Here().output(f"ip -netns {host.name} link set {name} mtu 9000")
        endpoints = ["--netns", far.name, "--in", LEFT, "--from", near.name]
        result = report("rx", *endpoints, "--xdp", "native", "-n", 30, "--size", 8000)
    assert result["packets"]["complete"] == 30
    assert next(stage for stage in result["stages"] if stage["name"] == "xdp")["ns"]["n"] == 30


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_attach_error_names_a_jumbo_mtu(mtu):
    with named_chain(Here(), 2) as (host, _):
        Here().output(f"ip -netns {host.name} link set lo mtu {mtu} up")
        result = latprobe("rx", "--netns", host.name, "--in", "lo", "--xdp", "native", "--", "true")
    assert_refused(result, 3, "no native XDP", "--xdp generic")
    assert (f"MTU is {mtu}" in result.stderr) == (mtu == 9000)


def test_link_is_up_after_a_driver_resets_it_on_attach_and_detach():
    with chain(2) as (near, far):
        timers = []

        def reset_link():
            near.namespace.configure(f"link set {RIGHT} down")
            timers.append(threading.Timer(0.5, near.namespace.configure, [f"link set {RIGHT} up"]))
            timers[-1].start()

        @contextmanager
        def attach_with_reset(interface_index):
            reset_link()
            yield
            reset_link()

        choice = choose_xdp(find_interface(LEFT, far.namespace), "native")
        with choice.attach_stamp(
            SimpleNamespace(attach_xdp_stamp=attach_with_reset), far.namespace
        ):
            carrier_states = [find_interface(LEFT, far.namespace).carrier]
        carrier_states.append(find_interface(LEFT, far.namespace).carrier)
        for timer in timers:
            timer.join()
    assert carrier_states == [True, True]
