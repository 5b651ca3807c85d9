import os
import shutil

import pytest

from latprobe.host.errors import UnsupportedError
from latprobe.lab.guest.kernels import fetch_kernel
from latprobe.module.build import build_module
from latprobe.module.choice import choose_module


@pytest.fixture
def prebuilt(tmp_path, monkeypatch):
    kernel = fetch_kernel("6.1")
    module = tmp_path / "latprobe.ko"
    shutil.copy(build_module(kernel.headers, kernel.release), module)
    monkeypatch.setenv("LATPROBE_MODULE", str(module))
    return module


def test_roots_own_file_is_taken(prebuilt):
    assert choose_module(print) == prebuilt


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda module: module.chmod(0o666), "others than root"),
        (lambda module: os.chown(module, 1234, 0), "others than root"),
        (lambda module: module.parent.chmod(0o777), "others than root"),
        (lambda module: os.chown(module.parent, 1234, 0), "others than root"),
        (lambda module: module.write_text("text"), "not the module of this version"),
        (lambda module: module.unlink(), "no file"),
    ],
)
def test_any_other_is_refused(prebuilt, spoil, complaint):
    spoil(prebuilt)
    with pytest.raises(UnsupportedError, match=complaint):
        choose_module(print)
