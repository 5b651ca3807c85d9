"""Probes in the kernel module. They read the cycle counter."""

import errno
import fcntl
import mmap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from latprobe.host.errors import UnsupportedError
from latprobe.module.device import encode_ioctl
from latprobe.module.loader import open_device
from latprobe.timeline.series import Array
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.layouts import get_dtype
from latprobe.tracer.capture.trace_points import TracePoint, select_trace_points
lazy from latprobe.tracer.expression import compile_for_module

_CAPTURE, _ATTACH = 3, 4


class ModuleBackend:
    name: Literal["module", "bpf"] = "module"

    def __init__(self, descriptor: int, config: CaptureConfig, constants: Array) -> None:
        self._descriptor = descriptor
        program = compile_for_module(config.expression) if config.expression else b""
        instructions = np.frombuffer(program, np.uint64)
        request = np.zeros(1, get_dtype("latprobe_capture"))
        request["constants"] = constants
        request["filter"], request["filter_length"] = instructions.ctypes.data, len(instructions)
        request["uses_functions"] = not config.tracepoints_only
        self._send_request(_CAPTURE, request)
        (reply,) = request
        self.own_pid = int(reply["own_pid"])
        self.trace_points = select_trace_points(
            config, lambda row: bool(reply["available"]["members"][row.index])
        )
        shape = int(reply["cpu_count"]), 1 << int(constants["ring_shift"])
        offset, event = int(reply["rings_offset"]), get_dtype("event")
        self.memory = mmap.mmap(
            descriptor, offset + shape[0] * shape[1] * event.itemsize, trackfd=False
        )
        self.state: Array = np.ndarray((), get_dtype("capture_state"), self.memory)
        self.rings: Array = np.ndarray(shape, event, self.memory, offset)

    def attach(self, names: Collection[str]) -> None:
        request = np.zeros(1, get_dtype("latprobe_probe_set"))
        request["members"][0, [self.trace_points[name].index for name in names]] = True
        self._send_request(_ATTACH, request)

    def describe_hook(self, row: TracePoint) -> str:
        return f"{'tracepoint' if row.is_tracepoint else 'ftrace'}/{row.hook}"

    def count_skipped_hits(self) -> int:
        return 0

    def _send_request(self, number: int, request: Array) -> None:
        try:
            fcntl.ioctl(
                self._descriptor, encode_ioctl(number, request.nbytes), request.view("u1").data
            )
        except OSError as error:
            cause = error.strerror
            if error.errno == errno.EOPNOTSUPP:
                cause = "its cycle counter is unstable, or it enforces control-flow integrity"
            raise UnsupportedError(
                f"the module's probes cannot run on this kernel: {cause}", "use --backend bpf"
            ) from None


@contextmanager
def open_module_backend(config: CaptureConfig, constants: Array) -> Iterator[ModuleBackend]:
    with open_device() as descriptor:
        backend = ModuleBackend(descriptor, config, constants)
        try:
            yield backend
        finally:
            # The mapping holds the file open, and so the probes and the module.
            del backend.state, backend.rings
            backend.memory.close()
