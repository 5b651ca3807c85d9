"""`latprobe vm` as a user runs it. Boots are slow, so each is asked several things."""

import os
import pty
import random
import select
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest

from latprobe.host import cache
from latprobe.host.descriptors import open_process
from latprobe.host.errors import UnsupportedError
from latprobe.lab.guest import kernels, qemu
from tests.support.cli import LATPROBE, assert_refused, latprobe

DATA = random.Random(1).randbytes(1_000_000)
AWKWARD = 'it\'s $HOME; `x` "y"\n\\é'
ADDED = {"vmxnet3": "vmxnet3", "e1000": "e1000", "virtio-net-pci": "virtio_net"}
SCRIPT = """
    sleep 1000 &
    printf %s "$1" > argument
    printf %s "$FROM_HOST" > variable
    printf %s "${OPENBLAS_CORETYPE-unset}" > processor
    command -v latprobe > program
    for n in 0 1 2 3 4 5; do basename "$(realpath /sys/class/net/eth$n/device/driver)"; done > nics
    cat /sys/module/e1000e/parameters/copybreak > option
    printf 'complaint\\r\\n' > /dev/stderr
    cat
    exit 42
"""


@pytest.fixture(scope="module")
def piped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vm") / "a folder, with 'odd' signs"
    folder.mkdir()
    options = [f"--qemu-arg={word}" for model in ADDED for word in ("-device", model)]
    options += ["--append", "e1000e.copybreak=77"]
    result = subprocess.run(
        [LATPROBE, "vm", *options, "--", "sh", "-c", SCRIPT, "sh", AWKWARD],
        input=DATA,
        capture_output=True,
        cwd=folder,
        env={**os.environ, "FROM_HOST": AWKWARD, "OPENBLAS_CORETYPE": "Haswell"},
        timeout=900,
    )
    assert result.returncode == 42, result.stderr
    return result, folder


def test_streams_are_apart_and_exact(piped):
    assert piped[0].stdout == DATA
    assert piped[0].stderr == b"complaint\r\n"


def test_arguments_and_variables_arrive_unchanged(piped):
    assert (piped[1] / "argument").read_text() == AWKWARD
    assert (piped[1] / "variable").read_text() == AWKWARD


def test_a_setting_for_the_hosts_processor_stays_outside(piped):
    assert (piped[1] / "processor").read_text() == "unset"
    assert (piped[1] / "program").read_text() == f"{LATPROBE}\n"


def test_added_nics_follow_the_routers_in_order(piped):
    assert (piped[1] / "nics").read_text().split() == ["e1000e", "e100", "e1000e", *ADDED.values()]


def test_a_driver_gets_its_option_from_the_kernels_command_line(piped):
    assert (piped[1] / "option").read_text() == "77\n"


def test_a_terminal_is_passed_on_with_its_width_and_ctrl_c(tmp_path):
    # Not a second `read`: dash holds a trap that comes just before one until the line arrives.
    script = """
        trap 'echo stopping; exit 9' INT
        read line; stty size; echo $line-ready
        while :; do sleep 0.1; done
    """
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    argv = ["setsid", "--ctty", LATPROBE, "vm", "--kernel", "6.1", "sh", "-c", script]
    screen = b""

    def wait_for(text):
        nonlocal screen
        while text not in screen:
            assert select.select([ours], [], [], 300)[0], screen
            screen += os.read(ours, 4096)

    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path) as vm:
        try:
            os.close(theirs)
            os.write(ours, b"typed\n")
            wait_for(b"31 97\r\ntyped-ready\r\n")
            os.write(ours, b"\3")
            wait_for(b"stopping")
            assert vm.wait(60) == 9
        finally:
            vm.kill()
            os.close(ours)


def test_a_panic_is_an_error_with_the_consoles_end(tmp_path):
    result = latprobe("vm", "sh", "-c", "echo c > /proc/sysrq-trigger", cwd=tmp_path)
    assert_refused(result, 1, "the guest stopped", "Kernel panic", "sysrq triggered crash")


def test_qemus_own_complaint_is_shown(tmp_path):
    result = latprobe("vm", "--qemu-arg=-nonsense", "true", cwd=tmp_path)
    assert_refused(result, 1, "did not boot", "-nonsense: invalid option")


@pytest.mark.parametrize("folder", ["/", "/usr", "/proc/sys"])
def test_the_systems_folders_are_not_shared(folder):
    assert_refused(latprobe("vm", "true", cwd=folder), 2, "change to a folder")


def test_sigkill_leaves_nothing(tmp_path):
    pidfile, temporary = tmp_path / "pid", tmp_path / "tmp"
    temporary.mkdir()
    argv = [LATPROBE, "vm", "--qemu-arg=-pidfile", f"--qemu-arg={pidfile}", "sleep", "100"]
    with subprocess.Popen(argv, cwd=tmp_path, env={**os.environ, "TMPDIR": temporary}) as vm:
        while vm.poll() is None and not (pidfile.exists() and pidfile.read_text()):
            time.sleep(0.02)
        machine = open_process(int(pidfile.read_text()))
        vm.send_signal(signal.SIGKILL)
    assert select.select([machine], [], [], 10)[0]
    os.close(machine)
    assert not list(temporary.iterdir())


def test_the_trial_boot_tells_a_working_processor_from_a_stuck_one(monkeypatch):
    kernel = kernels.fetch_kernel("6.12")
    monkeypatch.setattr(qemu, "_TRIAL_S", 200)
    assert qemu._trial_boot(kernel, ["-accel", "tcg"])
    monkeypatch.setattr(qemu, "_TRIAL_S", 0.3)
    assert not qemu._trial_boot(kernel, ["-accel", "tcg", "-S"])


def test_a_cached_kernel_needs_no_apt(monkeypatch):
    kernel = kernels.fetch_kernel("6.1")
    monkeypatch.setattr(kernels.programs, "run", lambda argv, **_: pytest.fail(f"ran {argv}"))
    assert kernels.fetch_kernel("6.1") == kernel


def test_a_failed_fetch_names_the_fix_and_caches_nothing(monkeypatch, tmp_path):
    (tmp_path / "apt.conf").write_text(f'Dir::State::Lists "{tmp_path}"; Dir::Cache "{tmp_path}";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setattr(kernels, "cache_dir", lambda name: tmp_path)
    with pytest.raises(UnsupportedError) as refusal:
        kernels.fetch_kernel("6.12")
    assert "apt-get update" in refusal.value.fix
    assert [path.name for path in tmp_path.glob("6.12*")] == ["6.12.lock"]


def test_roots_cache_ignores_variables_and_distrusts_open_folders(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_dir("guest") == Path("/var/cache/latprobe/guest")
    tmp_path.chmod(0o777)
    monkeypatch.setattr(cache, "ROOT_CACHE", tmp_path / "latprobe")
    with pytest.raises(UnsupportedError, match="only root can write"):
        cache.cache_dir("guest")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert cache.cache_dir("guest") == tmp_path / "latprobe/guest"
