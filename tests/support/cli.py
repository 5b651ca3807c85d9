"""Runs the installed `latprobe` as a user would."""

import json
import subprocess
import sys
from pathlib import Path

LATPROBE = str(Path(sys.executable).parent / "latprobe")


def latprobe(*arguments, **options):
    return subprocess.run(
        [LATPROBE, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def parsed(result):
    """The JSON document of a run that must have succeeded."""
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def report(command, *arguments, **options):
    return parsed(latprobe(command, "--json", *arguments, **options))


def assert_refused(result, exit_code, *words):
    assert result.returncode == exit_code, result.stderr
    assert "Traceback" not in result.stderr
    for word in words:
        assert word in result.stderr
