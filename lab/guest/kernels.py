"""Fetches Debian's kernels and headers into the cache. Nothing is installed."""

import fcntl
import lzma
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from latprobe.host import programs
from latprobe.host.cache import cache_dir, cache_path
from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.guardian import undo

# Exact versions leave the archive, so each series is found through its metapackage.
_METAPACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
_APT_FIX = "the guest's kernels come from Debian 12: check apt's sources, then sudo apt-get update"


@dataclass(frozen=True)
class Kernel:
    """A kernel whose packages are unpacked under `root`."""

    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def unpacked_image(self) -> Path:
        """Exists only if `image` is slow to unpack itself on an emulated CPU."""
        return self.root / "boot" / f"vmlinux-{self.release}"

    @property
    def headers(self) -> Path:
        return self.root / "usr/src" / f"linux-headers-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release


def fetch_kernel(series: str) -> Kernel:
    """Debian's kernel of `series`, "6.1" or "6.12". Only the first call needs the network."""
    root = cache_dir("guest") / series
    if not root.exists():
        with root.with_name(f"{series}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not root.exists():
                partial = root.with_name(f"{series}.partial")
                with undo('rm -rf -- "$1"', partial, holding=[lock.fileno()]):
                    _unpack(series, partial, root)
                    partial.rename(root)
    (modules,) = (root / "lib/modules").iterdir()
    return Kernel(root, modules.name)


def cached_series() -> list[str]:
    return [series for series in _METAPACKAGES if (cache_path("guest") / series).exists()]


def image_package(series: str) -> str:
    """The package that apt offers for `series` today."""
    return _dependency(_METAPACKAGES[series], rf"linux-image-{re.escape(series)}\.\S+")


def _dependency(package: str, pattern: str) -> str:
    try:
        listing = programs.run(["apt-cache", "depends", "--important", package])
    except LatprobeError:
        listing = ""
    found = re.search(rf": ({pattern})$", listing, re.MULTILINE)
    if found is None:
        raise UnsupportedError(f"apt offers no {package} that the guest can use", _APT_FIX)
    return found[1]


def _unpack(series: str, folder: Path, final: Path) -> None:
    """Fills `folder` with a kernel that works once the folder is renamed to `final`."""
    image = image_package(series)
    kernel = Kernel(folder, image.removeprefix("linux-image-"))
    headers = kernel.headers.name
    common = _dependency(headers, r"linux-headers-\S+-common")
    packages = [image, headers, common, _dependency(headers, r"linux-kbuild-\S+")]

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o755)
    try:
        programs.run(["apt-get", "download", *packages], cwd=folder)
    except LatprobeError as error:
        raise UnsupportedError(error.cause, _APT_FIX) from None
    for archive in folder.glob("*.deb"):
        programs.run(["dpkg-deb", "-x", archive, folder])
        archive.unlink()

    makefile = kernel.headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{final}/usr/src/"))
    for name, package in (("build", headers), ("source", common)):
        (kernel.modules / name).unlink(missing_ok=True)
        (kernel.modules / name).symlink_to(final / "usr/src" / package)
    programs.run(["depmod", "-b", folder, kernel.release])
    _unpack_image(kernel)


def _unpack_image(kernel: Kernel) -> None:
    """xz takes 3 s of each boot, and zstd next to none. The offsets are the x86 boot protocol's."""
    image = kernel.image.read_bytes()
    (payload_offset,) = struct.unpack_from("<I", image, 0x248)
    payload = image[(image[0x1F1] + 1) * 512 + payload_offset :]
    if payload.startswith(b"\xfd7zXZ"):
        kernel.unpacked_image.touch(mode=0o644)
        kernel.unpacked_image.write_bytes(lzma.LZMADecompressor().decompress(payload))
