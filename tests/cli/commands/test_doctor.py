"""What `doctor` says, against what the commands then do."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import LATPROBE, assert_refused, latprobe, parsed, report
from tests.support.guest import Guest
from tests.support.interruptions import Interruption, interrupt_privately
from tests.support.places import medians

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
TRACER = "/sys/kernel/tracing/current_tracer"
FILTER = "/sys/kernel/tracing/set_ftrace_filter"


def by_name(document):
    return ({entry["name"]: entry for entry in document[key]} for key in ("commands", "checks"))


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, **options)


def assert_same_refusal(check, result, own_fix=""):
    assert check["status"] == "failed"
    assert result.returncode != 0
    assert result.stderr == f"latprobe: {check['detail']}\n  fix: {own_fix}{check['fix']}\n"


def assert_foretold(commands, checks, tx):
    assert commands["tx"]["stages"] == list(medians(tx))
    assert (checks["function_graph"]["status"] == "ok") == ("tree" in tx)
    assert (checks["fentry"]["status"] == "ok") == any("fentry" in h for h in tx["probes"]["hooks"])


@pytest.fixture(scope="module")
def here():
    return report("doctor")


def test_every_command_gets_a_verdict(here):
    listed = [
        line.split()[0] for line in latprobe("--help").stdout.split("Commands:\n")[1].splitlines()
    ]
    commands, _ = by_name(here)
    assert set(listed) - set(commands) == {"doctor", "record"}
    assert (here["command"], here["machine"]["kernel"]) == ("doctor", os.uname().release)


def test_it_foretells_the_resolution_here(here):
    commands, checks = by_name(here)
    assert_foretold(commands, checks, report("tx", "-n", 100))
    if not Path("/proc/modules").exists():
        assert commands["mmio"]["status"] == "unavailable"


def test_it_leaves_nothing_and_reads_well_in_a_pipe():
    (outcome,) = interrupt_privately([Interruption(("doctor",), delay_s=300)])
    assert (outcome.exit_code, outcome.left) == (0, None)
    assert "Resolution" in outcome.output
    assert max(map(len, outcome.output.splitlines())) <= 80


def test_without_root_it_says_what_root_would_change(here, tmp_path):
    (tmp_path / "latprobe/guest/6.12").mkdir(parents=True)  # or it would ask apt, which is slow
    reading = "+dac_read_search"  # the checkout may be in root's home
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    nobody += [f"--inh-caps={reading}", f"--ambient-caps={reading}", LATPROBE]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    commands, checks = by_name(parsed(run(*nobody, "doctor", "--json", env=environment)))
    assert (commands["tx"]["status"], commands["diff"]["status"]) == ("needs-root", "works")
    assert checks["probes"]["status"] == checks["namespaces"]["status"] == "needs-root"
    _, as_root = by_name(here)
    failed = {name for name, check in checks.items() if check["status"] == "failed"}
    assert all(as_root[name]["status"] == "failed" for name in failed - {"kvm"})
    assert_refused(run(*nobody, "tx"), 3, "needs root")


def test_a_missing_package_is_named(tmp_path):
    os.mknod(tmp_path / "libpcap.so.0.8", stat.S_IFCHR, 0)  # in an overlay, this hides the file
    hide = f"""
        mount --bind /dev/null {shutil.which("lspci")}
        mount -t overlay -o lowerdir={tmp_path}:{LIBRARIES} none {LIBRARIES}
        exec "$@"
    """
    without = ["unshare", "--mount", "sh", "-ec", hide, "sh"]
    commands, checks = by_name(parsed(run(*without, LATPROBE, "doctor", "--json")))
    assert (commands["topo"]["status"], commands["topo"]["blocked_by"]) == (
        "unavailable",
        ["lspci"],
    )
    assert checks["lspci"]["fix"] == "sudo apt-get install pciutils"
    assert checks["libpcap"]["fix"] == "sudo apt-get install libpcap0.8"
    assert_same_refusal(checks["libpcap"], run(*without, LATPROBE, "tx", "--filter", "udp"))


@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_in_the_guest_all_works_and_nothing_is_loaded(guest):
    state = "cut -d' ' -f1 /proc/modules; cd /sys/kernel/tracing; cat buffer_size_kb; ls instances"
    before = guest.output(state)
    commands, checks = by_name(guest.report("doctor"))
    assert guest.output(state) == before
    assert {v["status"] for name, v in commands.items() if name != "vm"} == {"works"}
    assert {"eth0", "eth1"} <= set(checks["nic"]["detail"].replace(",", "").split())
    assert checks["spare-nic"]["detail"].endswith(" eth2")
    assert commands["route"]["stages"] == ["link_rx", "net_rx", "net_tx", "link_tx", "dma_tx"]


@pytest.mark.stress
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_each_obstacle_is_the_one_that_the_command_meets(kernel):
    def examined(**options):
        return by_name(guest.report("doctor", **options))

    with Guest(kernel, vm_args=["--append", "intel_iommu=off"]) as guest:
        commands, checks = examined()
        assert_foretold(commands, checks, guest.report("tx", "-n", 50))
        assert commands["rtt"]["limited_by"] == {"iommu": "no metal"}
        assert_refused(guest.latprobe("rtt", "--stack", "metal"), 3, checks["iommu"]["fix"])

        unbuilt = {"LATPROBE_MODULE": None}
        guest.output(
            f"echo getname >{FILTER}; echo function_graph >{TRACER};"
            " mount -t tmpfs none /lib/modules;"
            " echo acpi_pm >/sys/devices/system/clocksource/clocksource0/current_clocksource"
        )
        commands, checks = examined(env=unbuilt)
        route = guest.latprobe("route", "--ping", "--no-mmio")
        assert_same_refusal(checks["tracer-idle"], route, own_fix="add --no-map; or ")
        assert_same_refusal(checks["headers"], guest.latprobe("mmio", "eth0", env=unbuilt))
        assert "clock" in commands["rtt"]["limited_by"]
        assert commands["rx"]["status"] == "unavailable"
        assert "acpi_pm" in checks["clock"]["detail"]
        assert_same_refusal(checks["clock"], guest.latprobe("rx"))
        guest.output(f"echo nop >{TRACER}; echo >{FILTER}; umount /lib/modules")
        guest.output(checks["clock"]["fix"].replace("sudo ", ""))

        guest.output("echo integrity >/sys/kernel/security/lockdown")
        commands, checks = examined()
        assert_same_refusal(checks["module"], guest.latprobe("mmio", "eth0"))
        assert commands["tx"]["status"] == "works"

        guest.output("echo confidentiality >/sys/kernel/security/lockdown")
        commands, checks = examined()
        assert_same_refusal(checks["probes"], guest.latprobe("rx"))
        assert commands["rx"]["status"] == "unavailable"
