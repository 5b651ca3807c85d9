"""The table of NIC families, for Python and as the module's allow-list."""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

_BASES = {"first-memory-bar": "BASE_FIRST_MEMORY_BAR", "virtio-common": "BASE_VIRTIO_COMMON"}


class Family(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A row of families.toml, which explains the fields."""

    vendor: int
    devices: list[int] = []
    refused_devices: list[int] = []
    virtual_function: bool = False
    express_only: bool = False
    base: int | Literal["first-memory-bar", "virtio-common"]
    bar0_devices: list[int] = []
    registers: dict[str, tuple[int, Literal[1, 2, 4]]]
    plain: str
    status: str | None = None
    status_for: str | None = None
    head: str | None = None
    reads_per_interrupt: dict[Literal["INTx", "MSI", "MSI-X"], int]
    reads_per_transmit: int | None = None
    tested_on: str | None = None


@cache
def families() -> dict[str, Family]:
    """By the name of the PCI driver."""
    table = Path(__file__).with_name("families.toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, Family])


def allow_list() -> str:
    """The table as initialisers of allow.c's `struct family`."""
    return "".join(_initialiser(driver, family) for driver, family in families().items())


def _initialiser(driver: str, family: Family) -> str:
    registers = "".join(
        f'\t\t{{ "{name}", {offset:#x}, {width} }},\n'
        for name, (offset, width) in family.registers.items()
    )
    return (
        "{\n"
        f'\t.driver = "{driver}",\n'
        f"\t.vendor = {family.vendor:#x},\n"
        f"\t.devices = {{ {', '.join(map(hex, family.devices))} }},\n"
        f"\t.refused_devices = {{ {', '.join(map(hex, family.refused_devices))} }},\n"
        f"\t.bar0_devices = {{ {', '.join(map(hex, family.bar0_devices))} }},\n"
        f"\t.virtual_function = {family.virtual_function:d},\n"
        f"\t.express_only = {family.express_only:d},\n"
        f"\t.base = {_BASES.get(str(family.base), family.base)},\n"
        f"\t.registers = {{\n{registers}\t}},\n"
        "},\n"
    )
