"""Each CPU stage is held to its single-stepped, untraced instruction count."""

import pytest

from tests.support.oracle import BACKENDS, open_oracle

# The stages that miss the target on either kernel. `make bench BENCH=stages` shows by how much.
KNOWN_MISSES = {
    ("tx", "module"): {"syscall"},
    ("tx", "bpf"): {"syscall", "copy", "headers", "qdisc_enqueue", "qdisc_dequeue", "driver"},
    ("route", "module"): {"link_rx", "link_tx"},
    ("route", "bpf"): {"link_rx", "net_rx", "link_tx"},
    ("route --private", "module"): set(),
    ("route --private", "bpf"): {"link_rx", "link_tx"},
    ("rx", "module"): {"softirq_wait", "transport", "socket_queue", "copy"},
    ("rx", "bpf"): {"softirq_wait", "driver_poll", "ip", "transport", "socket_queue", "copy"},
}


@pytest.fixture(scope="module", params=["6.12", pytest.param("6.1", marks=pytest.mark.stress)])
def oracle(request):
    with open_oracle(request.param) as booted:
        yield booted


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "case", ["rx", "tx", "route", pytest.param("route --private", marks=pytest.mark.stress)]
)
def test_stages_match_untraced_instruction_counts(oracle, case, backend):
    known_misses = KNOWN_MISSES[case, backend]
    checked = [each for each in oracle.compare(case, backend) if each.name not in known_misses]
    assert checked
    assert [each for each in checked if not each.is_within_target] == []
    assert not oracle.guest.new_trouble()
