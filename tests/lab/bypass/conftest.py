import subprocess
from pathlib import Path

import pytest

from tests.lab.rtt.pair import pair  # noqa: F401


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """latprobe's C built with AddressSanitizer, and the environment that can load it."""
    built = tmp_path_factory.mktemp("sanitized")
    targets = [built / name for name in ("libbypass.so", "libmachine.so", "redirect.bpf.o")]
    make = ["make", "-s", "-f", "native.mk", f"OUT={built}", "CFLAGS=-O1 -fsanitize=address"]
    subprocess.run([*make, *targets], cwd=Path(__file__).parents[3], check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return str(built), {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
