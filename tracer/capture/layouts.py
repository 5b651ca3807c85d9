"""The structures and enumerations that Python shares with the probes and the correlator."""

from functools import cache
from typing import Any

import numpy as np

from latprobe.host.native import BUILT
from latprobe.tracer.btf import Types
from latprobe.tracer.libbpf import checked, libbpf


@cache
def _load_types() -> Types:
    return Types(checked(libbpf().btf__parse(bytes(BUILT / "types.bpf.o"), None)))


@cache
def get_dtype(struct_name: str) -> np.dtype[Any]:
    return _load_types().struct(struct_name)


@cache
def get_enum(enum_name: str, prefix: str = "") -> dict[str, int]:
    """Return the enumeration's values by name, without `prefix`."""
    members = _load_types().enum(enum_name)
    return {name.removeprefix(prefix): value for name, value in members.items()}
