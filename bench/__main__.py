"""Runs the benchmarks that are named, or all of them, one at a time."""

import importlib
import sys
from pathlib import Path

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"no benchmark named {', '.join(unknown)}; there are: {', '.join(known)}")
for name in sys.argv[1:] or known:
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"bench.bench_{name}").main()
