"""Each way of installing gives a latprobe that works outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import LATPROBE, latprobe, parsed

ROOT = Path(__file__).parents[1]
SECURE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Debian's, for sudo
_MADE = shutil.ignore_patterns(
    *(".git", ".venv", ".hypothesis", ".*_cache", "__pycache__"),
    *("*.egg-info", "build", "built", "dist"),
)


def run(*argv, **options):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)


def output(*argv, **options):
    result = run(*argv, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """The checkout, without what was made in it."""
    return shutil.copytree(ROOT, tmp_path / "source", ignore=_MADE)


def built(source, kind, *options):
    output(sys.executable, "-m", "build", f"--{kind}", *options, source)
    (archive,) = (source / "dist").iterdir()
    return archive


def assert_routes(*program, **options):
    route = parsed(run(*program, "route", "--ping", "-n", 50, "--json", cwd="/", **options))
    assert route["packets"]["complete"] == 50


def test_the_wheel_is_whole_and_needs_no_compiler(source, tmp_path):
    wheel = built(source, "wheel", "--no-isolation")
    assert wheel.name.endswith("-py3-none-linux_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert {name.split("/")[0].split("-")[0] for name in files} == {"latprobe"}
    for folder in (tmp_path, ROOT):
        assert [name for name, data in files.items() if bytes(folder) + b"/" in data] == []
    for folder in {name.split("/")[1] for name in files if name.startswith("latprobe/")}:
        sources = (path for path in (source / folder).rglob("*") if path.is_file())
        assert {f"latprobe/{path.relative_to(source)}" for path in sources} <= set(files)

    home = tmp_path / "environment"
    output(sys.executable, "-m", "venv", "--without-pip", home)
    pip = sys.executable, "-m", "pip", "--python", home / "bin/python"
    output(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    shutil.rmtree(source)
    # The dependencies are borrowed. The editable install beside them is not, as it is a .pth too.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert_routes(home / "bin/latprobe", env={"PATH": str(tmp_path)})
    assert "status 7" in run(home / "bin/latprobe", "tx", "--", "sh", "-c", "exit 7").stderr


def test_help_and_version_import_nothing_heavy():
    imports = run(sys.executable, "-X", "importtime", LATPROBE, "--help").stderr
    names = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "click" in names
    assert not names & {"numpy", "rich", "pyarrow", "msgspec", "prometheus_client"}
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert latprobe("--version").stdout.split()[-1] == version


def test_bash_completes_commands_options_and_values():
    script = """
        eval "$(_LATPROBE_COMPLETE=bash_source "$0")"
        for line in "do" "route --pi" "vm --kernel 6.12"; do
            COMP_WORDS=(latprobe $line) COMPREPLY=()
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _latprobe_completion "$0"; echo "${COMPREPLY[@]}"
        done
    """
    assert output("bash", "-c", script, LATPROBE).splitlines() == ["doctor", "--ping", "6.12"]


def test_the_lists_hold_every_package_that_an_error_can_name():
    from latprobe.host import native, programs

    listed = (ROOT / "scripts/debian-packages.txt").read_text().split("\n")
    assert {*native._PACKAGES.values(), *programs._PACKAGES.values()} - set(listed) == set()


def test_an_old_compiler_or_a_missing_python_is_named(source, tmp_path):
    (old := tmp_path / "old-cc").write_text("#!/bin/sh\necho 12.2.0\n")
    old.chmod(0o755)
    assert "needs GCC 16" in run("make", "-f", "native.mk", f"CC={old}", cwd=source).stderr
    setup = run("make", "-o", "native", "setup", "PYTHON=python0.1", cwd=source)
    assert "python0.1 does not run" in setup.stderr


@pytest.mark.parametrize("users", ["home", "home/python"])
def test_a_python_that_a_user_could_change_is_not_installed_for_root(tmp_path, users):
    (tmp_path / "home").mkdir()
    (python := tmp_path / "home/python").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    python.chmod(0o755)
    os.chown(tmp_path / users, 1000, 1000)
    result = run(ROOT / "scripts/system-wide", "install", tmp_path / "usr", python, tmp_path)
    assert result.returncode == 1
    assert f"{tmp_path / users} is not root's" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.stress
def test_a_failed_build_names_the_missing_packages(source):
    (source / "scripts/debian-build-packages.txt").write_text("# A comment\nmake\nno-such-clang\n")
    building = sys.executable, "-m", "build", "--wheel", "--no-isolation", source
    result = run(*building, env=os.environ | {"CLANG": "no-such-clang"})
    assert result.returncode != 0
    assert "fix: sudo apt-get install no-such-clang\n" in result.stdout + result.stderr


@pytest.mark.stress
@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_a_new_environment_routes_here_and_reads_registers_in_the_guest(way, source, tmp_path):
    if way == "git":
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm x"
        output("sh", "-c", commit, cwd=source)
    home, elsewhere = tmp_path / "environment", tmp_path / "elsewhere"
    output(sys.executable, "-m", "venv", home)
    output(
        home / "bin/pip", "install", f"git+file://{source}" if way == "git" else built(source, way)
    )
    shutil.rmtree(source)
    elsewhere.mkdir()
    program = home / "bin/latprobe"
    assert_routes(program)

    # A changed source has a version of its own, which no cache can hold yet.
    (kbuild,) = home.glob("lib/*/site-packages/latprobe/module/Kbuild")
    kbuild.write_text(f"{kbuild.read_text()}# {os.urandom(8).hex()}\n")
    mmio = 'latprobe mmio eth0 -n 20 --json; echo "$LATPROBE_MODULE" >module'
    result = run(program, "vm", "--", "sh", "-ec", mmio, cwd=elsewhere)
    assert parsed(result)["reads"][0]["ns"]["n"] == 20
    Path((elsewhere / "module").read_text().strip()).unlink()


@pytest.mark.stress
def test_make_install_puts_it_on_sudos_path_and_uninstall_takes_it_away(source, tmp_path):
    prefix = tmp_path / "usr/local"
    output("make", "install", f"PREFIX={prefix}", cwd=source)
    shutil.rmtree(source / ".venv")
    assert_routes("latprobe", env={"PATH": SECURE_PATH.replace("/usr/local", str(prefix))})
    completions = [path for path in (prefix / "share").rglob("*") if path.is_file()]
    assert [path.read_text().count("_LATPROBE_COMPLETE") for path in completions] == [1, 1, 1]
    output("make", "uninstall", f"PREFIX={prefix}", cwd=source)
    assert [path for path in prefix.rglob("*") if not path.is_dir()] == []
