"""The few libbpf calls that latprobe needs. All that they make dies with its descriptor."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Self

from latprobe.host.native import system_library

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_print": (c_void_p, c_void_p),
    "libbpf_num_possible_cpus": (c_int,),
    "bpf_object__open_mem": (c_void_p, c_char_p, c_size_t, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__btf": (c_void_p, c_void_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_program__section_name": (c_char_p, c_void_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__set_attach_target": (c_int, c_void_p, c_int, c_char_p),
    "bpf_program__set_log_buf": (c_int, c_void_p, c_void_p, c_size_t),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__value_size": (c_uint, c_void_p),
    "bpf_map__max_entries": (c_uint, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint),
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, c_size_t),
    "bpf_raw_tracepoint_open": (c_int, c_char_p, c_int),
    "bpf_link_create": (c_int, c_int, c_int, c_int, c_void_p),
    "bpf_prog_test_run_opts": (c_int, c_int, c_void_p),
    "bpf_prog_get_fd_by_id": (c_int, c_uint),
    "btf__parse": (c_void_p, c_char_p, c_void_p),
    "btf__load_vmlinux_btf": (c_void_p,),
    "btf__find_by_name_kind": (c_int, c_void_p, c_char_p, c_uint),
    "btf__type_by_id": (ctypes.POINTER(c_uint), c_void_p, c_uint),
    "btf__name_by_offset": (c_char_p, c_void_p, c_uint),
}


_LOG_BYTES = 1024


@cache
def libbpf() -> ctypes.CDLL:
    library = system_library("libbpf.so.1")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    if "LATPROBE_DEBUG" not in os.environ:
        library.libbpf_set_print(None)
    return library


def checked(result: int | None) -> int:
    """libbpf fails with a null pointer or a negative errno."""
    if result is None or result < 0:
        number = -result if result else ctypes.get_errno() or errno.EINVAL
        raise OSError(number, os.strerror(number))
    return result


class _RunOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("data_in", c_char_p),
        ("unused", c_uint64 * 2),
        ("context_in", c_char_p),
        ("context_out", c_void_p),
        ("context_size_in", c_uint),
        ("context_size_out", c_uint),
        ("result", c_uint),
    )


class Program:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self.name: str = libbpf().bpf_program__name(handle).decode()
        self.section: str = libbpf().bpf_program__section_name(handle).decode()
        self._log = ctypes.create_string_buffer(_LOG_BYTES)

    @property
    def refusal(self) -> str:
        """What the verifier said, if the load failed at this fentry or fexit program."""
        return self._log.value.decode(errors="replace")

    @property
    def fd(self) -> int:
        return checked(libbpf().bpf_program__fd(self._handle))

    def set_wanted(self, wanted: bool) -> None:
        checked(libbpf().bpf_program__set_autoload(self._handle, wanted))
        if wanted and self.section.startswith(("fentry", "fexit")):
            checked(libbpf().bpf_program__set_log_buf(self._handle, self._log, len(self._log)))

    def set_target(self, function: str, program_fd: int = 0) -> None:
        """Aims at a function of the kernel or its modules, or else of another BPF program."""
        checked(
            libbpf().bpf_program__set_attach_target(self._handle, program_fd, function.encode())
        )

    def attach(self) -> int:
        """A descriptor; closing it detaches the program."""
        kind, _, target = self.section.partition("/")
        tracepoint = target.encode() if kind == "raw_tp" else None
        return checked(libbpf().bpf_raw_tracepoint_open(tracepoint, self.fd))

    def run(self, context: bytes = b"") -> int:
        """Runs a raw_tp program once, in this thread, and gives its result."""
        options = _RunOptions(ctypes.sizeof(_RunOptions))
        options.context_in, options.context_size_in = context or None, len(context)
        checked(libbpf().bpf_prog_test_run_opts(self.fd, ctypes.byref(options)))
        return int(options.result)

    def misses(self) -> int:
        """How often the kernel skipped the program, to keep it from running inside itself."""
        info = Path(f"/proc/self/fdinfo/{self.fd}").read_text().splitlines()
        return sum(int(line.split()[1]) for line in info if "recursion_misses" in line)


class BpfObject:
    """An ELF file of programs and maps: set it up, then `load` it."""

    def __init__(self, image: bytes) -> None:
        self._image = image  # libbpf reads it until the load
        self._handle = checked(libbpf().bpf_object__open_mem(image, len(image), None))
        self.programs = {program.name: program for program in self._all_programs()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        libbpf().bpf_object__close(self._handle)

    @property
    def btf(self) -> int:
        return checked(libbpf().bpf_object__btf(self._handle))

    def resize(self, name: str, entries: int) -> None:
        checked(libbpf().bpf_map__set_max_entries(self._map(name), entries))

    def set_constants(self, value: bytes) -> None:
        checked(libbpf().bpf_map__set_initial_value(self._map(".rodata"), value, len(value)))

    def load(self) -> None:
        checked(libbpf().bpf_object__load(self._handle))

    def memory(self, name: str) -> mmap.mmap:
        """An array map's own memory, shared with the programs."""
        handle = self._map(name)
        size = libbpf().bpf_map__value_size(handle) * libbpf().bpf_map__max_entries(handle)
        return mmap.mmap(libbpf().bpf_map__fd(handle), size)

    def _map(self, name: str) -> int:
        return checked(libbpf().bpf_object__find_map_by_name(self._handle, name.encode()))

    def _all_programs(self) -> Iterator[Program]:
        handle = None
        while handle := libbpf().bpf_object__next_program(self._handle, handle):
            yield Program(handle)
