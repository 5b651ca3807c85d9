"""Probes in BPF: with fentry where the kernel accepts it, and else on tracepoints alone."""

import ctypes
import errno
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.machine import read_setting
from latprobe.host.native import BUILT, library
from latprobe.timeline.series import Array
from latprobe.tracer.btf import kernel_has_function
from latprobe.tracer.capture.config import EMPTY_FUNCTION, CaptureConfig
from latprobe.tracer.capture.layouts import get_dtype
from latprobe.tracer.capture.trace_points import TracePoint, select_trace_points
from latprobe.tracer.libbpf import BpfObject, Program, checked, libbpf
lazy from latprobe.tracer.expression import with_expression

_BPF_XDP = 37
_XDP_FLAGS_SKB_MODE, _XDP_FLAGS_DRV_MODE = 2, 4


def get_function_programs(index: int) -> tuple[str, str]:
    return f"function_{index}_entry", f"function_{index}_exit"


class BpfBackend:
    name: Literal["module", "bpf"] = "bpf"

    def __init__(
        self,
        bpf: BpfObject,
        config: CaptureConfig,
        constants: Array,
        rejected: set[str] | None,
    ) -> None:
        """Load the programs into `bpf`. With `rejected` None, only those on tracepoints.

        If the verifier rejects a program, its name is added to `rejected` and OSError is raised.
        """
        self.programs = bpf.programs
        self._links: dict[str, int] = {}
        self._ever_attached: set[str] = set()
        for name, program in self.programs.items():
            stamps_xdp = name == "xdp_stamp" and config.xdp and not config.xdp.program_id
            program.set_wanted(name == "get_own_pid" or bool(stamps_xdp))
        cpu_count = checked(libbpf().libbpf_num_possible_cpus())
        if cpu_count > (max_cpus := get_dtype("capture_state")["cpus"].shape[0]):
            raise UnsupportedError(
                f"this machine can have {cpu_count} CPUs; the limit is {max_cpus}"
            )
        bpf.resize("rings", cpu_count << int(constants["ring_shift"]))
        constants["has_rdonly_cast"] = kernel_has_function("bpf_rdonly_cast")
        bpf.set_constants(constants.tobytes())
        with ExitStack() as descriptors:
            self._select_programs(config, rejected, descriptors)
            try:
                bpf.load()
            except OSError as error:
                # Such as a function with too many arguments. EPERM would apply to them all.
                if error.errno != errno.EPERM and rejected is not None:
                    rejected |= {name for name, each in self.programs.items() if each.refusal}
                raise
        self.state: Array = np.ndarray((), get_dtype("capture_state"), bpf.memory(".bss"))
        self.rings: Array = np.frombuffer(bpf.memory("rings"), get_dtype("event"))
        self.rings = self.rings.reshape(cpu_count, -1)
        cpus = self.state["cpus"][:cpu_count]
        cpus["first_slot"] = np.arange(cpu_count) * self.rings.shape[1]
        cpus["ring_mask"] = constants["ring_mask"]
        self.own_pid = self.programs["get_own_pid"].run()
        if row := next((r for r in self.trace_points.values() if r.kind == "function"), None):
            # Some kernels refuse fentry only now. It stays attached, since detaching is slow.
            self._links[row.name] = self.programs[row.name].attach()

    def _select_programs(
        self, config: CaptureConfig, rejected: set[str] | None, descriptors: ExitStack
    ) -> None:
        def enable_row(row: TracePoint) -> bool:
            if not row.is_tracepoint and (rejected is None or row.name in rejected):
                return False
            is_xdp = row.kind.startswith("xdp")
            target = _find_xdp_target(config, descriptors) if is_xdp else (row.hook, 0)
            return bool(target and _set_attach_target(self.programs[row.name], *target))

        self.trace_points = select_trace_points(config, enable_row)
        names = (EMPTY_FUNCTION, *config.functions) if config.functions else ()
        self.functions = {
            index: name
            for index, name in enumerate(names)
            if rejected is not None
            and rejected.isdisjoint(pair := get_function_programs(index))
            and all(_set_attach_target(self.programs[program], name) for program in pair)
        }

    def attach(self, names: Collection[str]) -> None:
        """Leave exactly those programs attached. A function that the kernel refuses is dropped."""
        for name in [name for name in self._links if name not in names]:
            os.close(self._links.pop(name))
        for name in [name for name in names if name not in self._links]:
            try:
                self._links[name] = self.programs[name].attach()
            except OSError as error:
                if (section := self.programs[name].section).startswith("tp_btf"):
                    raise UnsupportedError(
                        f"cannot attach to {section}: {error.strerror}"
                    ) from None
                # A probe on another BPF program attaches only once, but has done its work.
                if name not in self._ever_attached:
                    self.trace_points.pop(name, None)
        self._ever_attached |= self._links.keys()

    def describe_hook(self, row: TracePoint) -> str:
        return self.programs[row.name].section

    def count_skipped_hits(self) -> int:
        return sum(self.programs[n].misses() for n, row in self.trace_points.items() if row.points)

    def attach_xdp_stamp(self, interface_index: int, is_generic: bool) -> int:
        """Return a link's descriptor. A link can never replace another program."""
        flags = _XDP_FLAGS_SKB_MODE if is_generic else _XDP_FLAGS_DRV_MODE
        options = (ctypes.c_uint * 4)(16, 0, flags, 0)
        program = self.programs["xdp_stamp"].fd
        return checked(libbpf().bpf_link_create(program, interface_index, _BPF_XDP, options))


@contextmanager
def open_bpf_backend(config: CaptureConfig, constants: Array) -> Iterator[BpfBackend]:
    image = (BUILT / "probes.bpf.o").read_bytes()
    if config.expression:
        image = with_expression(image, config.expression)
    with ExitStack() as stack:

        def load_programs(rejected: set[str] | None) -> BpfBackend:
            with ExitStack() as on_failure:
                bpf = on_failure.enter_context(BpfObject(image))
                backend = BpfBackend(bpf, config, constants, rejected)
                stack.push(on_failure.pop_all())
            return backend

        backend = None
        rejected: set[str] = set()
        rejected_count = -1
        while not (backend or config.tracepoints_only) and len(rejected) > rejected_count:
            rejected_count = len(rejected)
            with suppress(OSError):
                backend = load_programs(rejected)
        try:
            backend = backend or load_programs(None)
        except OSError as error:
            raise _explain_load_error(error) from None
        stack.callback(backend.attach, ())
        yield backend


def _set_attach_target(program: Program, target: str, program_fd: int = 0) -> bool:
    try:
        program.set_target(target, program_fd)
    except OSError:
        return False
    program.set_wanted(True)
    return True


def _find_xdp_target(config: CaptureConfig, descriptors: ExitStack) -> tuple[str, int] | None:
    """Return the attached XDP program's entry function and descriptor; None if it has no BTF."""
    assert config.xdp
    descriptor = checked(libbpf().bpf_prog_get_fd_by_id(config.xdp.program_id))
    descriptors.callback(os.close, descriptor)
    name = ctypes.create_string_buffer(512)
    if library("program_name").program_function(descriptor, name, len(name)) < 0:
        return None
    return name.value.decode(), descriptor


def _explain_load_error(error: OSError) -> LatprobeError:
    if not Path("/sys/kernel/btf/vmlinux").exists():
        return UnsupportedError(
            "this kernel has no BTF, which the probes need",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        )
    if "[confidentiality]" in (read_setting("/sys/kernel/security/lockdown") or ""):
        return UnsupportedError(
            "kernel lockdown (confidentiality) forbids probes to read kernel memory",
            "boot with lockdown=integrity",
        )
    fix = "set LATPROBE_DEBUG=1 to see the verifier's reason; latprobe needs Linux 6.1 or later"
    if error.errno == errno.EPERM:
        fix = "run as root, with CAP_BPF and CAP_PERFMON"
    return UnsupportedError(f"the kernel refused the probes: {error.strerror}", fix)
