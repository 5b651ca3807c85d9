"""BPF's instruction encoding, under the kernel's names. Classic BPF shares most of them."""

import struct

INSTRUCTION_BYTES = 8

CLASS = 0x07
LD, LDX, ST, STX, ALU, JMP, JMP32, ALU64 = range(8)
RET, MISC = 6, 7  # classic only

SIZE = 0x18
W, H, B = 0x00, 0x08, 0x10
MODE = 0xE0
IMM, ABS, IND, MEM, LEN, MSH = range(0, 0xC0, 0x20)

OP = 0xF0
ADD, SUB, MUL, DIV, OR, AND, LSH, RSH, NEG, MOD, XOR, MOV, ARSH, END = range(0, 0xE0, 0x10)
JA, JEQ, JGT, JGE, JSET, JNE = range(0, 0x60, 0x10)
JLT, JLE = 0xA0, 0xB0
X = TO_BE = 0x08  # X: the operand is a register
TXA = 0x80


def encode(
    code: int, destination: int = 0, source: int = 0, offset: int = 0, immediate: int = 0
) -> bytes:
    """For a little-endian machine, as all that latprobe builds on are."""
    return struct.pack("<BBhI", code, source << 4 | destination, offset, immediate)
