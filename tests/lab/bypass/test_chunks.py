"""AF_XDP's buffer size, as the kernel reports it."""

import re

import pytest


def test_chunk_holds_a_full_frame_on_an_82599(guest):
    if guest.kernel == "6.1":
        pytest.skip("this kernel is built without CONFIG_XDP_SOCKETS_DIAG")

    def describe_sockets():
        from latprobe.lab.bypass.xdp import xdp_port
        from latprobe.lab.network import RIGHT, chain

        with chain(2) as (near, _), xdp_port(near.namespace, RIGHT, None):
            return near.namespace.run(["ss", "--xdp", "--all", "--extended"])

    chunk_size = int(re.search(r"chunk_size:(\d+)", guest.call(describe_sockets))[1])
    # ixgbe_configure_srrctl(): the chunk less XDP_PACKET_HEADROOM, in whole KiB
    assert (chunk_size - 256) // 1024 * 1024 >= 1522
