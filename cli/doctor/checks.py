"""The outcome of trying one thing. A trial says what it found, or raises as a command would."""

import os
import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from latprobe.host.errors import LatprobeError

_ASKS_FOR_ROOT = re.compile(r"run (it )?(as root|with sudo)")


class Check(Struct, frozen=True):
    name: str = field(name="name")
    status: Literal["ok", "failed", "needs-root", "untried"] = field(name="status")
    detail: str = field(name="detail")
    fix: str | None = field(name="fix", default=None)


class Untried(LatprobeError):
    """Trying would change the machine or take long, and nothing speaks against it."""


class Checklist:
    def __init__(self) -> None:
        self.checks: dict[str, Check] = {}

    def attempt(self, name: str, trial: Callable[[], str], after: str | None = None) -> None:
        """Tries `trial`, unless the check `after`, which it builds on, did not pass."""
        before = self.checks[after] if after else None
        if before and before.status == "needs-root":
            self.checks[name] = _needs_root(name)
        elif before and before.status == "failed":
            self.checks[name] = Check(name, "untried", f"of no use without {after}")
        else:
            self.checks[name] = _outcome(name, trial)


def _outcome(name: str, trial: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", trial())
    except Untried as reason:
        return Check(name, "untried", reason.cause)
    except LatprobeError as error:
        if os.geteuid() != 0 and _ASKS_FOR_ROOT.match(error.fix or ""):
            return _needs_root(name)
        return Check(name, "failed", error.cause, error.fix)
    except OSError as error:
        if os.geteuid() != 0 and isinstance(error, PermissionError):
            return _needs_root(name)
        return Check(name, "failed", str(error))


def _needs_root(name: str) -> Check:
    return Check(name, "needs-root", "only root can try it", "sudo latprobe doctor")
