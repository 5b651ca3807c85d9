"""`mmio` against everything that takes a NIC away, under the kernel's memory checks."""

import pytest

from tests.support.guest import Guest

# What is done in mid-run, what puts it right, and whether the run must fail for it.
DISTURBANCES = [
    ("echo $BDF >$DRIVERS/$DRIVER/unbind", "echo $BDF >$DRIVERS/$DRIVER/bind", True),
    ("ip link set $IFACE down", "true", True),
    ("echo 1 >$DEVICE/remove", "echo 1 >/sys/bus/pci/rescan", True),
    ("rmmod $DRIVER", "modprobe $DRIVER", True),
    (
        "if [ -e $DEVICE/reset ]; then echo 1 >$DEVICE/reset; fi; ethtool -r $IFACE",
        "ip link set $IFACE down",
        False,
    ),
    ("! rmmod latprobe", "true", False),
    ("for i in 1 2 3; do ip link set $IFACE down; ip link set $IFACE up; done", "true", False),
]


def disturb_runs(disturbances, rounds):
    """Returns each round's exit code and complaint."""
    import os
    import random
    import subprocess
    import sys
    import tempfile
    import time
    from pathlib import Path

    import latprobe.module.measure
    import latprobe.topology.live
    from latprobe.cli.main import main
    from latprobe.host.machine import read_setting

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def start(arguments, complaints):
        if child := os.fork():
            return child
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(complaints.fileno(), 2)
        sys.argv = ["latprobe", "mmio", "--json", *arguments]
        try:
            main()
        except SystemExit as stop:
            os._exit(stop.code)
        finally:
            os._exit(99)

    def play(device, driver, disturbance, repair, fatal):
        (iface,) = (path.name for path in (device / "net").iterdir())
        names = {"IFACE": iface, "DEVICE": str(device), "BDF": device.name, "DRIVER": driver}
        shell = {"shell": True, "check": True, "stderr": subprocess.DEVNULL}
        shell["env"] = {**os.environ, **names, "DRIVERS": "/sys/bus/pci/drivers"}
        subprocess.run("ip link set $IFACE up", **shell)
        wait_for(lambda: read_setting(device / "net" / iface / "carrier") == "1")
        # Long enough to be caught, either in bursts of reads or asleep with the device locked.
        endless = chance.choice([["-n1000000"], ["--idle-gap=10000"]])
        with tempfile.TemporaryFile("w+") as complaints:
            child = start(
                [iface, *(endless if fatal else ["-n150", "--idle-gap=5000"])], complaints
            )
            wait_for(lambda: read_setting("/sys/module/latprobe/refcnt") == "1")
            time.sleep(chance.uniform(0, 0.2))
            subprocess.run(disturbance, **shell)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert not Path("/sys/module/latprobe").exists()
            subprocess.run(repair, **shell)
            complaints.seek(0)
            return code, complaints.read()

    latprobe.host.machine.this_machine()
    chance = random.Random(1)
    nics = [
        (Path(f"/sys/class/net/{iface}/device").resolve(), driver)
        for iface, driver in [("eth2", "e1000e"), ("eth1", "e100"), ("eth3", "e1000")]
    ]
    return [play(*nics[n % len(nics)], *disturbances[n % len(disturbances)]) for n in range(rounds)]


@pytest.mark.parametrize(
    ("kernel", "rounds"),
    [("6.1", len(DISTURBANCES)), pytest.param("6.12", 200, marks=pytest.mark.stress)],
)
def test_no_disturbance_upsets_the_kernel(kernel, rounds):
    e1000 = ["-netdev", "hubport,id=added,hubid=1", "-device", "e1000,netdev=added,romfile="]
    arguments = ["--append=slub_debug=FZPU", *(f"--qemu-arg={word}" for word in e1000)]
    with Guest(kernel, vm_args=arguments) as guest:
        outcomes = guest.call(disturb_runs, DISTURBANCES, rounds, timeout=120 + 30 * rounds)
        assert not guest.new_trouble()

    for n, (code, complaint) in enumerate(outcomes):
        disturbance, _, fatal = DISTURBANCES[n % len(DISTURBANCES)]
        assert code in ((1, 3) if fatal else (0, 1, 3)), (disturbance, complaint)
        assert code == 0 or (complaint.startswith("latprobe: ") and "fix: " in complaint)
        assert code == 0 or "latprobe" not in disturbance
