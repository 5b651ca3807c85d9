"""Translates libpcap's classic BPF into eBPF that reads a copy of the packet's first bytes.

Every packet on a watched interface pays for this code, so two things are left out where they can
be: a length check that an earlier one on every path implies, and the byte swap of a field that is
only compared with constants, which are swapped instead.
"""

from collections.abc import Iterator
from typing import NamedTuple

from latprobe.host.errors import UsageError
from latprobe.tracer import ebpf as op

# Registers. The three arguments arrive in 1 to 3.
_A, _HEADER, _AVAILABLE, _LENGTH, _X, _TEMPORARY, _FRAME = 0, 1, 2, 3, 4, 5, 10
_BYTES = {op.W: 4, op.H: 2, op.B: 1}
_OPPOSITE = {op.JEQ: op.JNE, op.JGT: op.JLE, op.JGE: op.JLT}
_EQUALITY_TESTS = (op.JMP | op.JEQ, op.JMP | op.JSET)
_SHORTEST_IP_HEADER = 20
_REJECT, _ACCEPT, _END = -1, -2, -3  # labels; the others are classic instructions' positions


class Classic(NamedTuple):
    code: int
    if_true: int
    if_false: int
    k: int


class _Instruction(NamedTuple):
    code: int
    destination: int = 0
    source: int = 0
    offset: int = 0
    immediate: int = 0
    label: int | None = None  # where it jumps to


def translate(program: list[Classic], header_bytes: int) -> bytes:
    """Code that runs to its end with 1 or 0 in r0. Refuses loops, and loads past `header_bytes`."""
    if any(each.code == op.JMP | op.JA and each.k >= 1 << 31 for each in program):
        raise UsageError("bad filter: protochain needs a loop", "use `proto` in its place")
    return _Translation(program, header_bytes).assemble()


class _Translation:
    def __init__(self, program: list[Classic], header_bytes: int) -> None:
        self._program = program
        self._header_bytes = header_bytes
        self._predecessors: list[set[int]] = [set() for _ in program]
        for position in range(len(program)):
            for successor in self._successors(position):
                self._predecessors[successor].add(position)
        self._checked: dict[int, int] = {}  # bytes known to be there after each instruction
        self._unswapped: dict[int, int] = {}  # the comparisons that see a raw field, and its size
        self._least_x = 0
        # Most packets are rejected, so that ending comes last, where it needs no jump.
        accepts = _ACCEPT in map(self._label, range(len(program)))
        self._first_ending = _ACCEPT if accepts else _REJECT

    def assemble(self) -> bytes:
        code: list[_Instruction] = []
        places = {}
        for position, classic in enumerate(self._program):
            places[position] = len(code)
            if classic.code & op.CLASS != op.RET:
                code += self._translated(position)
        # The verifier would refuse an ending that nothing leads to.
        used = {each.label for each in code} | {self._first_ending}
        endings = [label for label in (_ACCEPT, _REJECT) if label in used]
        for label in endings:
            places[label] = len(code)
            code.append(_Instruction(op.ALU64 | op.MOV, _A, immediate=label == _ACCEPT))
            if label != endings[-1]:
                code.append(_Instruction(op.JMP | op.JA, label=_END))
        places[_END] = len(code)
        return b"".join(
            op.encode(*each[:3], offset, each.immediate)
            for at, each in enumerate(code, 1)
            for offset in [each.offset if each.label is None else places[each.label] - at]
        )

    def _successors(self, position: int) -> list[int]:
        code, if_true, if_false, k = self._program[position]
        if code & op.CLASS == op.RET:
            return []
        if code == op.JMP | op.JA:
            return [position + 1 + k]
        skips = (if_true, if_false) if code & op.CLASS == op.JMP else (0,)
        return [position + 1 + skip for skip in skips]

    def _label(self, position: int) -> int:
        code, _, _, k = self._program[position]
        if code & op.CLASS != op.RET:
            return position
        return _ACCEPT if k else _REJECT

    def _translated(self, position: int) -> Iterator[_Instruction]:
        code, _, _, k = self._program[position]
        before = (self._checked[each] for each in self._predecessors[position])
        self._checked[position] = min(before, default=0)
        kind, mode = code & op.CLASS, code & op.MODE
        register = _X if kind in (op.LDX, op.STX) else _A
        if kind == op.JMP:
            yield from self._jump(position)
            return
        if kind == op.ALU:
            yield from _arithmetic(code, k)
        elif kind == op.MISC:
            yield _move(_A, _X) if code & op.TXA else _move(_X, _A)
        elif kind in (op.ST, op.STX):
            yield _Instruction(op.STX | op.MEM | op.W, _FRAME, register, -4 * (k + 1))
        elif mode == op.MEM:
            yield _Instruction(op.LDX | op.MEM | op.W, register, _FRAME, -4 * (k + 1))
        elif mode == op.IMM:
            yield _Instruction(op.ALU | op.MOV, register, immediate=k)
        elif mode == op.LEN:
            yield _move(register, _LENGTH)
        else:
            yield from self._packet_load(position, register)
        if kind == op.LDX or code == op.MISC:
            self._least_x = _SHORTEST_IP_HEADER if mode == op.MSH else 0
        if (after := self._label(position + 1)) != self._next_label(position):
            yield _Instruction(op.JMP | op.JA, label=after)

    def _next_label(self, position: int) -> int:
        """What the code for `position` runs into."""
        later = map(self._label, range(position + 1, len(self._program)))
        return next((label for label in later if label >= 0), self._first_ending)

    def _packet_load(self, position: int, register: int) -> Iterator[_Instruction]:
        code, _, _, k = self._program[position]
        size, mode = _BYTES[code & op.SIZE], code & op.MODE
        end = k + size
        reach = end + (self._least_x if mode == op.IND else 0)
        if reach > self._header_bytes:
            raise UsageError(
                f"bad filter: it reads up to byte {reach:,} of the IP packet, "
                f"and only the first {self._header_bytes} are matched",
                "test a field that lies earlier",
            )
        load = op.LDX | op.MEM | code & op.SIZE
        if mode == op.IND:
            # Added in 64 bits, so that a huge X cannot wrap round to a valid offset.
            yield _move(_TEMPORARY, _X)
            yield _Instruction(op.ALU64 | op.ADD, _TEMPORARY, immediate=end)
            limit = self._header_bytes  # the verifier does not know that `available` is below it
            yield _Instruction(op.JMP | op.JGT, _TEMPORARY, immediate=limit, label=_REJECT)
            yield _Instruction(op.JMP32 | op.JGT | op.X, _TEMPORARY, _AVAILABLE, label=_REJECT)
            yield _Instruction(op.ALU64 | op.ADD | op.X, _TEMPORARY, _HEADER)
            yield _Instruction(load, register, _TEMPORARY, -size)
        else:
            if end > self._checked[position]:
                yield _Instruction(op.JMP32 | op.JLT, _AVAILABLE, immediate=end, label=_REJECT)
            yield _Instruction(load, register, _HEADER, k)
        self._checked[position] = max(end, self._checked[position])
        if mode == op.MSH:
            yield _Instruction(op.ALU | op.AND, _X, immediate=0xF)
            yield _Instruction(op.ALU | op.LSH, _X, immediate=2)
        elif size > 1 and (tests := self._only_tests(position, size)):
            self._unswapped |= dict.fromkeys(tests, size)
        elif size > 1:
            yield _Instruction(op.ALU | op.END | op.TO_BE, _A, immediate=8 * size)

    def _only_tests(self, load: int, size: int) -> set[int]:
        """The equality tests of `load`'s value, if nothing else uses it or leads to them."""
        tests: set[int] = set()
        pending = self._successors(load)
        while pending:
            code, _, _, k = self._program[position := pending.pop()]
            if code in _EQUALITY_TESTS and k < 1 << 8 * size:
                pending += [] if position in tests else self._successors(position)
                tests.add(position)
            elif not self._overwrites_a(position):
                return set()
        inputs = {each for test in tests for each in self._predecessors[test]}
        return tests if inputs <= tests | {load} else set()

    def _overwrites_a(self, position: int) -> bool:
        """Whether the code from here on has no use for the accumulator's value."""
        while (kind := self._program[position].code & op.CLASS) == op.LDX:
            position += 1
        return kind in (op.LD, op.RET)

    def _jump(self, position: int) -> Iterator[_Instruction]:
        code, _, _, k = self._program[position]
        if size := self._unswapped.get(position):
            k = int.from_bytes(k.to_bytes(size, "big"), "little")
        labels = [self._label(successor) for successor in self._successors(position)]
        test, taken, otherwise = code & op.OP, labels[0], labels[-1]
        following = self._next_label(position)
        if taken == following and test in _OPPOSITE:
            test, taken, otherwise = _OPPOSITE[test], otherwise, taken
        if taken != otherwise and code & op.X:
            yield _Instruction(op.JMP32 | test | op.X, _A, _X, label=taken)
        elif taken != otherwise:
            yield _Instruction(op.JMP32 | test, _A, immediate=k, label=taken)
        if otherwise != following:
            yield _Instruction(op.JMP | op.JA, label=otherwise)


def _move(destination: int, source: int) -> _Instruction:
    return _Instruction(op.ALU | op.MOV | op.X, destination, source)


def _arithmetic(code: int, k: int) -> Iterator[_Instruction]:
    operation = code & op.OP
    if operation == op.NEG:
        yield _Instruction(op.ALU | op.NEG, _A)
    elif not code & op.X:
        yield _Instruction(code, _A, immediate=k)
    else:
        if operation in (op.DIV, op.MOD):
            yield _Instruction(op.JMP32 | op.JEQ, _X, label=_REJECT)
        elif operation in (op.LSH, op.RSH):
            # libpcap shifts everything out, where eBPF takes the count modulo 32.
            yield _Instruction(op.JMP32 | op.JLT, _X, offset=1, immediate=32)
            yield _Instruction(op.ALU | op.MOV, _A)
        yield _Instruction(code, _A, _X)
