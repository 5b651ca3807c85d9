"""Puts a tcpdump expression into a BPF object that includes bpf/expression.h."""

import ctypes
import os
import re
import struct
from ctypes import c_char_p, c_int, c_uint, c_void_p
from functools import cache

from latprobe.host.errors import UsageError
from latprobe.host.native import system_library
from latprobe.tracer.classic_bpf import Classic, translate
from latprobe.tracer.ebpf import ALU64, INSTRUCTION_BYTES, JEQ, JMP, MOV, encode

HEADER_BYTES = 128  # this and the placeholder repeat bpf/expression.h
MAX_CHARACTERS = 8192

_ROOM = 1022
_FILLER = encode(ALU64 | MOV, 0, immediate=0x70636170)
_DLT_RAW = 12
_UNKNOWN_NETMASK = 0xFFFFFFFF
# With no link-layer header, libpcap would quietly index the IP header instead.
_LINK_LAYER_INDEX = re.compile(r"\b(ether|link|fddi|tr|wlan|ppp|slip)\s*\[")
_HELP = "see `man pcap-filter`; packets are matched from their IP header on"


class _Program(ctypes.Structure):
    _fields_ = (("length", c_uint), ("instructions", c_void_p))


def with_expression(bpf_object: bytes, expression: str) -> bytes:
    """The ELF file, with `expression_matches` made to test for `expression`."""
    code = _translate_within_room(compile_classic(expression))
    spare = _ROOM - len(code) // INSTRUCTION_BYTES
    placeholder = _skipped(_ROOM)
    if placeholder not in bpf_object:
        raise ValueError("the BPF object does not call expression_matches")
    return bpf_object.replace(placeholder, _skipped(spare) + code)


def compile_for_module(expression: str) -> bytes:
    """Return `struct sock_filter` instructions, within the same limits as `with_expression`."""
    program = compile_classic(expression)
    _translate_within_room(program)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _translate_within_room(program: list[Classic]) -> bytes:
    code = translate(program, HEADER_BYTES)
    if (count := len(code) // INSTRUCTION_BYTES) > _ROOM:
        raise _too_long(f"{count:,} instructions; there is room for {_ROOM:,}")
    return code


def compile_classic(expression: str) -> list[Classic]:
    """libpcap's program for packets that start at the IP header."""
    if len(expression) > MAX_CHARACTERS:
        raise _too_long(f"{len(expression):,} characters; the limit is {MAX_CHARACTERS:,}")
    if found := _LINK_LAYER_INDEX.search(expression):
        raise UsageError(f"bad filter: {found[1]}[] reads the link-layer header", _HELP)
    pcap, program = _libpcap(), _Program()
    handle = pcap.pcap_open_dead(_DLT_RAW, 65535)
    try:
        text = os.fsencode(expression)
        if pcap.pcap_compile(handle, ctypes.byref(program), text, True, _UNKNOWN_NETMASK) != 0:
            raise UsageError(f"bad filter: {os.fsdecode(pcap.pcap_geterr(handle))}", _HELP)
        packed = ctypes.string_at(program.instructions, program.length * INSTRUCTION_BYTES)
        return [Classic(*fields) for fields in struct.iter_unpack("HBBI", packed)]
    finally:
        pcap.pcap_freecode(ctypes.byref(program))
        pcap.pcap_close(handle)


def _skipped(count: int) -> bytes:
    """Filler behind a branch that is always taken. The verifier deletes both."""
    branch = encode(JMP | JEQ, 0, offset=count, immediate=1)
    return encode(ALU64 | MOV, 0, immediate=1) + branch + _FILLER * count


def _too_long(size: str) -> UsageError:
    return UsageError(f"the filter is too long: {size}", "use `net` and `portrange` for long lists")


@cache
def _libpcap() -> ctypes.CDLL:
    pcap = system_library("libpcap.so.0.8")
    pcap.pcap_open_dead.restype = c_void_p
    pcap.pcap_compile.argtypes = (c_void_p, c_void_p, c_char_p, c_int, c_uint)
    pcap.pcap_geterr.restype, pcap.pcap_geterr.argtypes = c_char_p, (c_void_p,)
    pcap.pcap_close.argtypes = (c_void_p,)
    return pcap
