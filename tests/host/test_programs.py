"""A kept program runs as it would alone, and nothing that it started outlives it."""

import multiprocessing
import os
import select
import signal
import subprocess

import pytest

from latprobe.host import programs

# Daemons, three deep, that ignore polite signals. All hold stdout, so its end is theirs.
DAEMONS = """
daemon='trap "" HUP TERM; [ $1 = 0 ] && echo up || setsid sh -c "$0" "$0" $(($1 - 1)); sleep 60'
setsid --fork sh -c "$daemon" "$daemon" 2
"""


def ends(pipe):
    return bool(select.select([pipe], [], [], 20)[0]) and os.read(pipe.fileno(), 99) == b""


def kept(script, **options):
    return programs.kept(["sh", "-c", script], stdout=subprocess.PIPE, bufsize=0, **options)


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -SEGV $$", 139)])
def test_daemons_end_with_the_program_whose_status_is_passed_on(ending, status):
    with kept(f"ulimit -c 0; {DAEMONS} read go; {ending}", stdin=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline() == b"up\n"
        keeper.stdin.close()
        assert ends(keeper.stdout)
        assert keeper.wait() == status


def test_they_end_when_latprobe_is_killed():
    read_end, write_end = os.pipe()

    def keep():
        with programs.kept(["sh", "-c", f"{DAEMONS} trap '' TERM; sleep 60"], stdout=write_end):
            signal.pause()

    latprobe = multiprocessing.get_context("fork").Process(target=keep)
    latprobe.start()
    os.close(write_end)
    with os.fdopen(read_end, "rb", 0) as output:
        began = output.readline()
        latprobe.kill()
        latprobe.join()
        assert began == b"up\n"
        assert ends(output)


def test_leaving_the_block_asks_first():
    with kept("trap 'exit 9' TERM; echo up; while :; do sleep 0.01; done") as keeper:
        keeper.stdout.readline()
    assert keeper.returncode == 9


def test_the_program_inherits_what_it_would_without_a_keeper():
    script = """
        grep -E '^(Sig(Blk|Ign)|Cpus_allowed|NoNewPrivs)' /proc/self/status; nice; ls /proc/self/fd
        cat /proc/self/limits /proc/self/cgroup; readlink /proc/self/ns/*
    """
    with kept(script) as keeper:
        assert keeper.stdout.read() == subprocess.check_output(["sh", "-c", script])


def test_only_the_program_is_pinned():
    """One that hogs its CPU must not keep the keeper from killing it."""
    cpus = os.sched_getaffinity(0)
    with kept("grep Cpus_allowed_list /proc/self/status; sleep 60", cpu=max(cpus)) as keeper:
        assert int(keeper.stdout.readline().split()[1]) == max(cpus)
        assert os.sched_getaffinity(keeper.pid) == cpus


def test_a_file_that_cannot_run_says_why(tmp_path):
    (tmp_path / "text").touch(0o755)
    with programs.kept([tmp_path / "text"], stderr=subprocess.PIPE) as keeper:
        assert b"text: Exec format error" in keeper.stderr.read()
        assert keeper.wait() == 126
