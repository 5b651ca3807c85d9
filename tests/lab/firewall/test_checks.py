import ipaddress

import pytest

from latprobe.host.errors import LatprobeError
from latprobe.lab.firewall import idle
from latprobe.lab.firewall.checks import require_on_path
from latprobe.lab.network import chain


@pytest.mark.parametrize("ipv6", [False, True])
def test_the_check_passes_only_if_the_last_rule_drops_its_packet(ipv6):
    def check(rules, hook):
        with chain(2) as (far, near):
            idle.load_iptables(near.namespace, rules, ipv6, hook)
            address = ipaddress.ip_address(near.address(ipv6))
            require_on_path(far.namespace, near.namespace, address, 5)

    check(5, "INPUT")
    for rules, hook in ((5, "FORWARD"), (4, "INPUT")):
        with pytest.raises(LatprobeError, match="not on the path"):
            check(rules, hook)
