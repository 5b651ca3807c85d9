"""No row joins two packets, and every packet is accounted for."""

import pytest

from tests.support.identity import assert_all_accounted
from tests.support.numbered import CASES, PROBE_OPTIONS, capture_cases

# The host's kernel may lack VLANs. The others run their softirqs on top of other tasks, where some
# hosted kernels run no probe at times and count no miss.
GUEST_CASES = ["vlan", "gro", "rps", "threaded-napi", "another-cpu"]
HOST_CASES = [case for case in CASES if case not in GUEST_CASES]


def check_cases(cases, count, **options):
    for case, capture in capture_cases(cases, count, **options).items():
        assert capture["overrun_count"] == 0, case
        assert_all_accounted(case, capture, capture["rows"])


def check_cases_in_guest(root, cases, count, options):
    import sys

    sys.path.insert(0, root)
    from tests.tracer.capture.test_identity import check_cases

    check_cases(cases, count, **options)


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.stress)])
@pytest.mark.parametrize("case", HOST_CASES)
def test_on_host_tracepoints(case, count):
    check_cases([case], count, **PROBE_OPTIONS["tracepoints"])


@pytest.mark.parametrize(
    ("guest", "probes", "cases"),
    [
        ("6.12", "module", [*GUEST_CASES, "vxlan", "fragments"]),
        ("6.12", "tracepoints", GUEST_CASES),
        ("6.1", "fentry", [*GUEST_CASES, "vxlan", "fragments"]),
    ],
    indirect=["guest"],
)
def test_in_guest(guest, pytestconfig, probes, cases):
    guest.call(check_cases_in_guest, str(pytestconfig.rootpath), cases, 100, PROBE_OPTIONS[probes])


@pytest.mark.stress
@pytest.mark.parametrize("probes", ["module", "fentry"])
@pytest.mark.parametrize("case", CASES)
def test_many_packets_in_guest(guest, pytestconfig, case, probes):
    is_full_size = case in GUEST_CASES and (guest.kernel, probes) == ("6.12", "module")
    arguments = [case], 100_000 if is_full_size else 5000, PROBE_OPTIONS[probes]
    guest.call(check_cases_in_guest, str(pytestconfig.rootpath), *arguments, timeout=3000)
