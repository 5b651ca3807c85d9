"""One side of a comparison: a saved run, or a directory of repeated runs."""

from dataclasses import dataclass
from pathlib import Path

from latprobe.host.errors import LatprobeError, UsageError
from latprobe.timeline.run import Run
from latprobe.timeline.saved import MAGIC, load


@dataclass(frozen=True)
class RunSet:
    path: Path
    runs: dict[Path, Run]  # at least one, all of one command
    skipped: list[Path]  # directory entries that are not saved runs

    @property
    def first_run(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def partial_paths(self) -> list[Path]:
        return [path for path, run in self.runs.items() if run.partial]


def load_run_set(path: Path) -> RunSet:
    """Load a file, or the saved runs directly in a directory. A damaged run is an error."""
    if not path.is_dir():
        return RunSet(path, {path: load(path)}, [])
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    runs: dict[Path, Run] = {}
    targets: set[Path] = set()
    for entry in filter(_is_parquet_file, entries):
        if entry.resolve() not in targets:  # a link such as `latest` is no further repeat
            targets.add(entry.resolve())
            runs[entry] = load(entry)
    if not runs:
        raise LatprobeError(
            f"directory {path} {'has no saved run' if entries else 'is empty'}",
            f"save runs directly in it, with -o {path / 'NAME.parquet'} on a measuring command",
        )
    path_by_command = {run.command: entry for entry, run in reversed(runs.items())}
    if len(path_by_command) > 1:
        examples = (f"`{name}` ({entry.name})" for name, entry in sorted(path_by_command.items()))
        raise UsageError(
            f"directory {path} has runs of different commands: {', '.join(examples)}",
            "keep the repeats of one command in each directory",
        )
    return RunSet(path, runs, [entry for entry in entries if entry.resolve() not in targets])


def _is_parquet_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
