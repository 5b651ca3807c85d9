"""Which compiler kbuild is given, with stub compilers and a Makefile that prints its variables."""

import pytest

from latprobe.host.errors import UnsupportedError
from latprobe.module import toolchain
from latprobe.module.build import run_kbuild

COMPILERS = {
    "local/gcc": "gcc (GCC) 16.1.0",
    "usr/gcc": "gcc (Debian 12.2.0-14) 12.2.0",
    "usr/clang": "clang version 14.0.6",
    "usr/clang-19": "clang version 19.1.7",
    "usr/ld.lld-19": "LLD 19.1.7",
}


@pytest.mark.parametrize(
    ("version_text", "options", "expected"),
    [
        ("gcc (Debian 12.2.0-14) 12.2.0", [], "usr/gcc,"),
        ("gcc (GCC) 12.3.1 20230508", [], "usr/gcc,"),
        ("gcc (GCC) 9.5.0", [], "default,"),
        ("clang version 14.0.6", ["CC_IS_CLANG", "LD_IS_LLD"], "usr/clang,1"),
        ("clang version 19.1.4", ["CC_IS_CLANG", "LD_IS_LLD"], "usr/clang-19,-19"),
        ("clang version 20.1.0", ["CC_IS_CLANG", "LD_IS_LLD"], "clang,1"),
        ("clang version 14.0.6", ["CC_IS_CLANG", "LD_IS_BFD"], "usr/clang,"),
    ],
)
def test_kbuild_gets_the_kernels_compiler(tmp_path, monkeypatch, version_text, options, expected):
    for name, version in COMPILERS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{version}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(toolchain, "SEARCH_PATH", f"{tmp_path}/local:{tmp_path}/usr")
    config = [f'CONFIG_CC_VERSION_TEXT="{version_text}"', *(f"CONFIG_{name}=y" for name in options)]
    (tmp_path / ".config").write_text("\n".join(config))
    (tmp_path / "Makefile").write_text("CC = default\nmodules:\n\techo $(CC),$(LLVM)\n")
    assert run_kbuild(tmp_path, tmp_path).strip().removeprefix(f"{tmp_path}/") == expected


def test_build_failure_names_the_kernels_compiler(tmp_path):
    (tmp_path / ".config").write_text('CONFIG_CC_VERSION_TEXT="clang version 20.1.0"\n')
    with pytest.raises(UnsupportedError) as refusal:
        run_kbuild(tmp_path, tmp_path)
    assert "clang version 20.1.0" in refusal.value.fix
