"""Selects the compiler that built the kernel, whose saved configuration assumes its options."""

import os
import re
import shutil
from pathlib import Path

from latprobe.host import programs
from latprobe.host.errors import LatprobeError
from latprobe.host.machine import read_setting

# No variable of the caller's may choose the compiler or its flags: root loads the result.
SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

_VERSION = re.compile(r"\d+\.\d+\.\d+")


def read_kernel_config(headers: Path) -> dict[str, str]:
    """Return the CC_* and LD_* options of the kernel's .config, without the CONFIG_ prefix."""
    text = read_setting(headers / ".config") or ""
    return dict(re.findall(r'^CONFIG_((?:CC|LD)_\w+)="?(.*?)"?$', text, re.MULTILINE))


def get_compiler_name(config: dict[str, str]) -> str:
    return "clang" if "CC_IS_CLANG" in config else "gcc"


def select_toolchain(headers: Path) -> list[str]:
    """Return the make variables that select the installed toolchain closest to the kernel's."""
    config = read_kernel_config(headers)
    name = get_compiler_name(config)
    compiler = _find_compiler(name, config.get("CC_VERSION_TEXT", ""))
    if name == "gcc":
        # Without a match, keep the default, which distributions set in their headers.
        return [f"CC={compiler}"] if compiler else []
    variables = [f"CC={compiler or name}"]
    if "LD_IS_LLD" in config:  # otherwise the kernel was built with CC=clang and binutils
        suffix = Path(compiler or name).name.removeprefix(name)
        has_suffix = suffix and shutil.which(f"ld.lld{suffix}", path=SEARCH_PATH)
        variables.append(f"LLVM={suffix if has_suffix else 1}")
    return variables


def _find_compiler(name: str, version_text: str) -> str | None:
    """Return a compiler of the major version in `version_text`, preferring the same release."""
    if not (expected := _VERSION.search(version_text)):
        return None
    major = expected[0].partition(".")[0]
    same_major = None
    for directory in SEARCH_PATH.split(os.pathsep):
        for path in (f"{directory}/{name}-{major}", f"{directory}/{name}"):
            try:
                found = _VERSION.search(
                    programs.run([path, "--version"], env={"PATH": SEARCH_PATH})
                )
            except LatprobeError:  # not installed, or broken
                continue
            if found and found[0] == expected[0]:
                return path
            if found and found[0].partition(".")[0] == major:
                same_major = same_major or path
    return same_major
