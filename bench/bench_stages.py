"""Each stage's reported median against its single-stepped, untraced instruction count."""

from bench.places import select_machines
from bench.table import print_table
from tests.support.guest import KERNELS
from tests.support.oracle import BACKENDS, CASES, Comparison, open_oracle


def _format_result(comparison: Comparison) -> str:
    text = f"{comparison.reported:,.0f} ({comparison.reported - comparison.expected:+z.0f})"
    return text if comparison.is_within_target else f"**{text}**"


def main() -> None:
    print("Bold misses the target: 2% or 10 instructions for a stage, 1% for the call.\n")
    for kernel in select_machines(KERNELS):
        print(f"### exact guest {kernel}\n", flush=True)
        rows: list[list[object]] = []
        with open_oracle(kernel) as oracle:
            for case in CASES:
                for results in zip(*(oracle.compare(case, b) for b in BACKENDS), strict=True):
                    names = [f"`{case}`", f"`{results[0].name}`"]
                    rows.append([*names, f"{results[0].expected:,}", *map(_format_result, results)])
        print_table(["Command", "Stage", "Untraced", *BACKENDS], rows)
