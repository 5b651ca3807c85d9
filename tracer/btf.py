"""C layouts and enumerations read from BTF, so that Python never restates them."""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from latprobe.tracer.libbpf import checked, libbpf

_INT, _ARRAY, _STRUCT, _ENUM, _FUNCTION = 1, 3, 4, 6, 12
_SUBSYSTEM_SHIFT = 16


class Types:
    def __init__(self, btf: int) -> None:
        self._btf = btf

    def struct(self, name: str) -> np.dtype[Any]:
        return self._dtype(self._find(name, _STRUCT))

    def enum(self, name: str) -> dict[str, int]:
        return {label: words[0] for label, words in self._members(self._find(name, _ENUM), 2)}

    def _find(self, name: str, kind: int) -> int:
        return checked(libbpf().btf__find_by_name_kind(self._btf, name.encode(), kind))

    def _words(self, type_id: int) -> ctypes._Pointer[ctypes.c_uint]:
        """A struct btf_type: name, kind and member count, size or target; then its members."""
        words: ctypes._Pointer[ctypes.c_uint] = libbpf().btf__type_by_id(self._btf, type_id)
        return words

    def _members(self, type_id: int, width: int) -> Iterator[tuple[str, list[int]]]:
        words = self._words(type_id)
        for at in range(3, 3 + width * (words[1] & 0xFFFF), width):
            name = libbpf().btf__name_by_offset(self._btf, words[at]).decode()
            yield name, words[at + 1 : at + width]

    def _dtype(self, type_id: int) -> np.dtype[Any]:
        words = self._words(type_id)
        kind = words[1] >> 24 & 0x1F
        if kind == _INT:
            return np.dtype(f"u{words[2]}")
        if kind == _ARRAY:
            return np.dtype((self._dtype(words[3]), (words[5],)))
        if kind != _STRUCT:  # a typedef or a qualifier
            return self._dtype(words[2])
        members = list(self._members(type_id, 3))
        return np.dtype(
            {
                "names": [name for name, _ in members],
                "formats": [self._dtype(target) for _, (target, _) in members],
                "offsets": [bits // 8 for _, (_, bits) in members],
                "itemsize": words[2],
            }
        )


@cache
def _kernel_btf() -> int:
    return checked(libbpf().btf__load_vmlinux_btf())


def kernel_has_function(name: str) -> bool:
    return bool(libbpf().btf__find_by_name_kind(_kernel_btf(), name.encode(), _FUNCTION) > 0)


@cache
def _load_drop_reasons() -> dict[str, int]:
    """The running kernel's reasons for dropping a packet; their numbers vary."""
    try:
        reasons = Types(_kernel_btf()).enum("skb_drop_reason")
    except OSError:  # the module's probes run without BTF
        return {}
    return {name.removeprefix("SKB_DROP_REASON_"): value for name, value in reasons.items()}


def find_drop_reason(name: str) -> int:
    """Return the number of the reason, or 0 if the kernel does not describe it."""
    return _load_drop_reasons().get(name, 0)


def describe_drop_reason(number: int) -> str:
    """Return the kernel's name for a reason. Its high bits may name a subsystem with its own."""
    for name, value in _load_drop_reasons().items():
        if value == number:
            return name
    with suppress(OSError):
        for name, value in Types(_kernel_btf()).enum("skb_drop_reason_subsys").items():
            if value == number >> _SUBSYSTEM_SHIFT != 0:
                subsystem = name.removeprefix("SKB_DROP_REASON_SUBSYS_")
                return f"{subsystem} {number & (1 << _SUBSYSTEM_SHIFT) - 1}"
    return str(number)
