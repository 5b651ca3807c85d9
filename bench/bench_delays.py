"""Delays of 100 ns, 1 us and 100 us in every stage that a fixture reaches, and what comes back."""

from bench.places import each_place
from bench.table import print_table
from tests.support.truth import DELAYED_COMMANDS, recovered


def main() -> None:
    for _, guest, _ in each_place(here=False):
        rows: list[list[object]] = []
        for command, (sites, _) in DELAYED_COMMANDS.items():
            worst: dict[int, float] = {}
            for _, injected, grown in recovered(guest, guest.folder, command, range(4)):
                worst[injected] = max(worst.get(injected, 0), abs(grown - injected))
            rows.append([f"`{command}`", len(sites), *(f"{worst[ns]:.0f}" for ns in sorted(worst))])
        print("The worst error over the stages, in ns, by the delay put in:\n")
        print_table(["Command", "Stages", "None", "100 ns", "1 us", "100 us"], rows)
