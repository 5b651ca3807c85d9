import multiprocessing
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from latprobe.cli.commands import vm
from latprobe.host.errors import UnsupportedError
from latprobe.lab.guest.kernels import fetch_kernel
from latprobe.module import build
from latprobe.module.source import version, write_source
from tests.support.cli import assert_refused, latprobe
from tests.support.guest import KERNELS

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "cache_dir", lambda name: tmp_path)
    return tmp_path


@pytest.fixture
def kernel():
    return fetch_kernel("6.1")


@pytest.mark.parametrize("series", KERNELS)
def test_the_written_source_builds_with_no_warning_from_gcc_or_sparse(series, tmp_path):
    folder = Path(latprobe("mmio", "--write-source", tmp_path).stdout.strip())
    assert f'PACKAGE_VERSION="{version()}"' in (folder / "dkms.conf").read_text()
    checker = tmp_path / "checker"
    checker.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/checked\nexec sparse "$@"\n')
    checker.chmod(0o755)

    strict = ["W=1", "KCFLAGS=-Werror", "C=1", f"CHECK={checker}"]
    printed = build.run_kbuild(fetch_kernel(series).headers, folder, *strict)

    assert [line for line in printed.splitlines() if "BTF" not in line] == []
    checked = (tmp_path / "checked").read_text()
    assert all(f"/{name}.c" in checked for name in ("main", "allow", "gate", "sample"))
    modinfo = ["/sbin/modinfo", "-F", "version", folder / "latprobe.ko"]
    assert subprocess.check_output(modinfo, text=True).strip() == version()


def test_writing_the_source_overwrites_nothing(tmp_path):
    (tmp_path / f"latprobe-{version()}").mkdir()
    assert_refused(latprobe("mmio", "--write-source", tmp_path), 2, "there already")


def test_two_builds_at_once_leave_one_module_which_is_then_reused(cache, kernel, monkeypatch):
    monkeypatch.setenv("KCFLAGS", "--an-option-that-gcc-refuses")
    other = FORK.Process(target=build.build_module, args=(kernel.headers, kernel.release))
    other.start()
    module = build.build_module(kernel.headers, kernel.release)
    other.join()
    assert other.exitcode == 0
    assert list(cache.iterdir()) == [module]

    monkeypatch.setattr(build, "run_kbuild", lambda *_: pytest.fail("it was built again"))
    assert build.build_module(kernel.headers, kernel.release) == module


def test_a_killed_build_leaves_no_file_and_no_compiler(cache, kernel):
    def compilers():
        return subprocess.run(["pgrep", "-f", f"{cache}/building"], capture_output=True).stdout

    builder = FORK.Process(target=build.build_module, args=(kernel.headers, kernel.release))
    builder.start()
    while builder.is_alive() and not list(cache.glob("*/*.s")):
        time.sleep(0.01)
    assert compilers()
    builder.kill()
    builder.join()
    deadline = time.monotonic() + 20
    while (compilers() or list(cache.iterdir())) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (compilers(), list(cache.iterdir())) == (b"", [])


def test_missing_headers_name_their_package(cache):
    with pytest.raises(UnsupportedError) as refusal:
        build.build_module(cache / "absent", "6.1.0-9-amd64")
    assert refusal.value.fix == "sudo apt-get install linux-headers-6.1.0-9-amd64"


def test_a_missing_compiler_is_named(tmp_path, kernel):
    write_source(tmp_path)
    with pytest.raises(UnsupportedError, match="needs gcc-99"):
        build.run_kbuild(kernel.headers, tmp_path, "CC=gcc-99")


def test_vm_shows_why_the_build_failed_and_goes_on_to_boot(cache, monkeypatch):
    def write_broken(folder):
        (folder / "Kbuild").write_text("$(error an error in \x1b[31mKbuild)\n")

    monkeypatch.setattr(build, "write_source", write_broken)
    monkeypatch.chdir(cache)
    result = CliRunner().invoke(vm.command, ["--qemu-arg=-no-such-option", "--", "true"])
    assert "booting without the module: the module does not build" in result.stderr
    assert "an error in \\x1b[31mKbuild" in result.stderr
    assert "fix: check that these headers" in result.stderr
    assert "-no-such-option" in result.exception.cause
