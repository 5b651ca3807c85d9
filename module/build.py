"""Builds the module against a kernel's headers, once for each source and kernel."""

import hashlib
import os
import re
import secrets
import subprocess
from pathlib import Path

from latprobe.host import programs
from latprobe.host.cache import cache_dir
from latprobe.host.errors import UnsupportedError
from latprobe.host.guardian import undo
from latprobe.module.source import version, write_source
from latprobe.module.toolchain import SEARCH_PATH, read_kernel_config, select_toolchain


def require_headers(headers: Path, release: str) -> None:
    if not (headers / "Module.symvers").exists():
        raise UnsupportedError(
            f"the module must be built, and the headers of Linux {release} are not in {headers}",
            f"sudo apt-get install linux-headers-{release}",
        )


def build_module(headers: Path, release: str) -> Path:
    """The path of latprobe.ko for the kernel `release`, from the cache if it is there."""
    require_headers(headers, release)
    symbols = headers / "Module.symvers"
    # A kernel can be rebuilt under the same name, with other structures.
    kernel = hashlib.sha256(symbols.read_bytes() + (headers / ".config").read_bytes()).hexdigest()
    cache = cache_dir("module")
    module = cache / f"latprobe-{release}-{kernel[:12]}-{version()}.ko"
    if module.exists():
        return module

    scratch = cache / f"building-{secrets.token_hex(8)}"
    with undo('rm -rf "$1" || { sleep 0.2; rm -rf "$1"; }', scratch):
        scratch.mkdir(mode=0o700)
        write_source(scratch)
        run_kbuild(headers, scratch)
        built = scratch / "latprobe.ko"
        built.chmod(0o644)
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(module)
    return module


def run_kbuild(headers: Path, source: Path, *settings: str) -> str:
    """Builds `source`/latprobe.ko, and returns what the build printed."""
    jobs = min(len(os.sched_getaffinity(0)), 4)
    variables = [*select_toolchain(headers), *settings]
    argv = ["make", "-s", f"-j{jobs}", "-C", str(headers), f"M={source}", *variables, "modules"]
    environment = {"PATH": SEARCH_PATH, "TMPDIR": str(source)}
    with (
        programs.started(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as make,
        undo('kill -KILL "-$1" 2>/dev/null; true', str(make.pid)),  # the compilers too
    ):
        assert make.stdout
        output: str = make.stdout.read()
        # Not reaped yet, so that the group's number is still ours when the guardian uses it.
        ending = os.waitid(os.P_PID, make.pid, os.WEXITED | os.WNOWAIT)
    if ending is None or ending.si_status != 0:
        raise _failure(headers, output)
    return output


def _failure(headers: Path, output: str) -> UnsupportedError:
    if absent := re.search(r"([\w.+-]+): (?:command )?not found", output):
        return UnsupportedError(
            f"building the module needs {absent[1]}, which is not installed",
            f"sudo apt-get install {absent[1].removeprefix('ld.')}",
        )
    compiler = read_kernel_config(headers).get("CC_VERSION_TEXT", "see /proc/version")
    lines = output.strip().splitlines()
    errors = [line for line in lines if re.search(r"(?i)error|\*\*\*", line)] or lines
    return UnsupportedError(
        f"the module does not build against {headers}:\n" + "\n".join(errors[:8]),
        f"check that these headers are complete, and install the kernel's compiler: {compiler}",
    )
