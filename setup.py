"""Maps each top folder to latprobe.<folder>, and compiles the C and BPF into the package."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

FOLDERS = ["host", "timeline", "topology", "module", "tracer", "lab", "measure", "cli"]


class BuildWithNative(build_py):
    def run(self) -> None:
        super().run()
        root = Path() if self.editable_mode else Path(self.build_lib, "latprobe")
        # A newer compiler's new warning must not stop an install.
        settings = [f"OUT={os.path.relpath(root / 'host/built')}", "WERROR="]
        make = ["make", "-s", f"-j{os.cpu_count()}", "-f", "native.mk", *settings]
        if not shutil.which("make") or subprocess.run(make).returncode != 0:
            raise CompileError(f"latprobe's C and BPF did not build{_advice()}")


def _advice() -> str:
    """Only after a failure, since the tools need not come from Debian's packages."""
    listing = ["sh", "scripts/missing-packages", "scripts/debian-build-packages.txt"]
    missing = subprocess.run(listing, capture_output=True, text=True).stdout.strip()
    return f"\n  fix: sudo apt-get install {missing}" if missing else ""


class WithNative(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The libraries are loaded by ctypes, so they suit every version of Python."""
        return "py3", "none", super().get_tag()[2]


setup(
    packages=[f"latprobe.{name}" for name in find_packages(include=[f"{f}*" for f in FOLDERS])],
    package_dir={f"latprobe.{folder}": folder for folder in FOLDERS},
    cmdclass={"build_py": BuildWithNative, "bdist_wheel": AnyPythonWheel},
    distclass=WithNative,
)
