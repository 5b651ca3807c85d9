"""Errors that reach the user as one message, with the fix and an exit code."""

import os


class LatprobeError(Exception):
    """The job failed."""

    exit_code = 1

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


class UsageError(LatprobeError):
    """The command line asks for something that makes no sense."""

    exit_code = 2


class UnsupportedError(LatprobeError):
    """This machine cannot do it."""

    exit_code = 3


def require_root(job: str) -> None:
    if os.geteuid() != 0:
        raise UnsupportedError(f"{job} needs root", "run it with sudo")


def missing_package(thing: str, package: str) -> UnsupportedError:
    return UnsupportedError(f"{thing} is not installed", f"sudo apt-get install {package}")
