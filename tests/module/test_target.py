"""Refusals that need no guest. Each runs in a namespace of its own, away from any real NIC."""

from pathlib import Path

import pytest

from latprobe.host.errors import UnsupportedError
from latprobe.host.netns import Namespace
from latprobe.module import loader
from tests.support.cli import assert_refused, latprobe


@pytest.fixture(autouse=True)
def _private_network():
    with Namespace.create() as namespace, namespace.entered():
        namespace.configure("link add near type veth peer name far")
        yield


@pytest.mark.parametrize("iface", ["near", "lo"])
def test_a_virtual_interface_has_no_registers(iface):
    assert_refused(latprobe("mmio", iface), 3, f"{iface} is a virtual interface", "PCI NIC")


def test_an_unknown_interface_is_wrong_usage():
    result = latprobe("mmio", "../\x1b[2Jnone")
    assert_refused(result, 2, "no interface named", "near")
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    "option", [("-n", 0), ("-n", 1_000_001), ("--cpu", 9999), ("--idle-gap", 10_001)]
)
def test_an_option_out_of_range_is_wrong_usage(option):
    assert_refused(latprobe("mmio", "near", *option), 2, str(option[1]))


def test_a_kernel_without_modules_is_refused_before_anything_starts(monkeypatch):
    monkeypatch.setattr(Path, "exists", lambda path: False)
    monkeypatch.setattr(loader, "undo", lambda *_: pytest.fail("it went on"))
    with pytest.raises(UnsupportedError, match="without modules") as refusal, loader.loaded():
        pass
    assert "latprobe vm" in refusal.value.fix
