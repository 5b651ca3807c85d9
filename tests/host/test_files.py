import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

from latprobe.host.files import WriteError, check_destination, replacing

CALLER, STRANGER = 4321, 4322

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs files of other users")


@pytest.fixture(autouse=True)
def _not_under_sudo(monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)


@pytest.fixture
def older(tmp_path):
    (tmp_path / "run").write_bytes(b"older")
    return tmp_path / "run"


@pytest.fixture(params=["nameless drafts", "named drafts"])
def _any_file_system(request, monkeypatch):
    real_open = os.open

    def open_as_on_nfs(name, flags, *rest, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return real_open(name, flags, *rest, **options)

    if request.param == "named drafts":
        monkeypatch.setattr(os, "open", open_as_on_nfs)


def write(path):
    with replacing(path) as file:
        file.write(b"newer")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.usefixtures("_any_file_system")
def test_replaces_at_the_end_and_keeps_the_mode(older):
    older.chmod(0o600)
    with replacing(older) as file:
        file.write(b"newer")
        file.flush()
        assert older.read_bytes() == b"older"
    assert contents(older.parent) == {"run": b"newer"}
    assert stat.S_IMODE(older.stat().st_mode) == 0o600


@pytest.mark.usefixtures("_any_file_system")
def test_an_interrupted_write_and_a_check_change_nothing(older):
    with pytest.raises(KeyboardInterrupt), replacing(older) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    check_destination(older)
    check_destination(older.with_name("new"))
    assert contents(older.parent) == {"run": b"older"}


def test_a_killed_writer_leaves_nothing(older):
    script = (
        "import os, pathlib, sys\n"
        "from latprobe.host.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(bytes(100_000)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, older]).returncode == -signal.SIGKILL
    assert contents(older.parent) == {"run": b"older"}


@as_root
@pytest.mark.parametrize("name", ["run", "new"])
def test_under_sudo_the_file_is_the_callers(older, name, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(CALLER))
    monkeypatch.setenv("SUDO_GID", "55")
    write(older.with_name(name))
    found = older.with_name(name).stat()
    assert (found.st_uid, found.st_gid) == (CALLER, 55)


@as_root
def test_root_keeps_an_older_files_owner(older):
    os.chown(older, STRANGER, 55)
    write(older)
    assert older.stat().st_uid == STRANGER


@as_root
@pytest.mark.parametrize(("target", "rest"), [("run", ""), (".", "run")])
def test_follows_the_callers_link_but_not_a_strangers(older, target, rest, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(CALLER))
    monkeypatch.setenv("SUDO_GID", "55")
    link = older.with_name("link")
    link.symlink_to(older.parent / target)
    os.lchown(link, STRANGER, 55)
    with pytest.raises(WriteError, match="another user"):
        write(link / rest)
    assert older.read_bytes() == b"older"

    os.lchown(link, CALLER, 55)
    write(link / rest)
    assert link.is_symlink()
    assert older.read_bytes() == b"newer"


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    check_destination(tmp_path / "pipe")  # must not wait for a reader
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(tmp_path / "pipe")
        assert reader.read() == b"newer"
    assert (tmp_path / "pipe").is_fifo()


@as_root
@pytest.mark.parametrize("kind", [stat.S_IFBLK, stat.S_IFCHR])
def test_a_device_is_refused_and_stays(tmp_path, kind):
    os.mknod(tmp_path / "device", kind | 0o600, os.makedev(60, 0))  # a number that no driver has
    with pytest.raises(WriteError, match="device"):
        write(tmp_path / "device")
    assert stat.S_IFMT((tmp_path / "device").stat().st_mode) == kind


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/run", "No such file"),
        ("run/inside", "Not a directory"),
        (".", "is a folder"),
        ("loop", "Too many levels"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_destination_is_found_in_advance(older, name, cause):
    older.with_name("loop").symlink_to("loop")
    with pytest.raises(WriteError, match=cause):
        check_destination(older.parent / name)
