"""From bytes to Instructions through Ghidra's p-code: what our decoders are compared with."""

import operator
from collections.abc import Callable
from functools import cache
from itertools import count
from struct import unpack_from
from typing import Any

import pypcode
from pypcode import OpCode

from unspool.arch import Arch
from unspool.arch.instruction import (
    Expression,
    Flow,
    Instruction,
    Literal,
    Operation,
    Store,
    Write,
    constant,
    direct,
    load,
    offset_from,
    plus,
    register,
)
from unspool.arch.model import names, numbered, signed

Term = Expression | None

_FLOWS = {
    OpCode.BRANCH: Flow.JUMP,
    OpCode.CBRANCH: Flow.JUMP,
    OpCode.BRANCHIND: Flow.JUMP,
    OpCode.CALL: Flow.CALL,
    OpCode.CALLIND: Flow.CALL,
    OpCode.RETURN: Flow.RETURN,
}
_DIRECT = (OpCode.BRANCH, OpCode.CBRANCH, OpCode.CALL)
_COMPARISONS = (OpCode.INT_SUB, OpCode.INT_EQUAL, OpCode.INT_NOTEQUAL)
_ARITHMETIC: dict[OpCode, Callable[[int, int], int]] = {
    OpCode.INT_ADD: operator.add,
    OpCode.INT_SUB: operator.sub,
    OpCode.INT_MULT: operator.mul,
    OpCode.INT_AND: operator.and_,
    OpCode.INT_OR: operator.or_,
    OpCode.INT_XOR: operator.xor,
    OpCode.INT_LEFT: lambda a, b: a << min(b, 64),
    OpCode.INT_RIGHT: operator.rshift,
    OpCode.SUBPIECE: lambda a, b: a >> 8 * b,
}
_OPERATIONS = {
    OpCode.INT_ADD: Operation.ADD,
    OpCode.INT_SUB: Operation.SUBTRACT,
    OpCode.INT_MULT: Operation.MULTIPLY,
    OpCode.INT_AND: Operation.AND,
    OpCode.INT_OR: Operation.OR,
    OpCode.INT_XOR: Operation.XOR,
    OpCode.INT_LEFT: Operation.SHIFT_LEFT,
    OpCode.INT_RIGHT: Operation.SHIFT_RIGHT,
}
_ALWAYS = 14  # ARM's condition
LIFT_ERRORS = (pypcode.BadDataError, pypcode.UnimplError, pypcode.LowlevelError, IndexError)
_LANGUAGES = {  # SLEIGH's, by bit 0 of a code pointer
    "x86_64": ("x86:LE:64:default",),
    "i386": ("x86:LE:32:default",),
    "aarch64": ("AARCH64:LE:64:v8A",),
    "arm": ("ARM:LE:32:v8", "ARM:LE:32:v8T"),
    "ppc32": ("PowerPC:BE:32:default",),
    "ppc64": ("PowerPC:BE:64:A2ALT",),
    "ppc64le": ("PowerPC:LE:64:A2ALT",),
    "riscv64": ("RISCV:LE:64:default",),
    "riscv32": ("RISCV:LE:32:default",),
    "mips": ("MIPS:BE:32:default",) * 2,
    "mipsel": ("MIPS:LE:32:default",) * 2,
    "mips64el": ("MIPS:LE:64:default",),
}
# It has o32's names for n64's registers too.
_N64_NAMES = dict(zip(names("a4 a5 a6 a7 t0 t1 t2 t3"), numbered("t", 0, 7), strict=True))


_UNUSED = count(0x12345670, 18)


def address_to_try(row: str) -> int:
    """MIPS16's jumps leave state behind at their address, so there none is used twice."""
    return next(_UNUSED) if row == "mips16" else 0x12345670


class Sleigh:
    """pypcode, for one instruction set. It raises one of `LIFT_ERRORS` at what it does not know."""

    def __init__(self, arch: Arch, mode: int) -> None:
        self._arch, self._context = arch, pypcode.Context(_LANGUAGES[arch.name][mode])
        self.is_mips16 = bool(mode) and arch.name.startswith("mips")
        if self.is_mips16:
            self._context.setVariableDefault("ISA_MODE", 1)
            self._context.setVariableDefault("RELP", 1)  # not microMIPS

    def register(self, name: str) -> Any:
        name = _N64_NAMES.get(name, name) if self._arch.name == "mips64el" else name
        return self._context.registers.get(name) or self._context.registers[name.upper()]

    def operations(self, code: bytes, address: int) -> list[Any]:
        """The first is a mark, whose inputs are the instruction and any delay slot."""
        return self._context.translate(code.ljust(16, b"\0"), address, 0, 16, 1).ops

    def text(self, code: bytes, address: int) -> str:
        (found,) = self._context.disassemble(code.ljust(16, b"\0"), address, 0, 16, 1).instructions
        return f"{found.mnem} {found.body}".strip()


def upsets_pypcode(arch: Arch, code: bytes, pointer: int) -> bool:
    """Whether release 3.3.3, the last for Python 3.11, must not see the first instruction."""
    if arch.name.startswith("ppc"):  # it knows no prefixes, and corrupts its heap on AltiVec
        return arch.instruction_words(code)[0] >> 26 in (1, 4)
    if arch.name.startswith("riscv"):  # it knows only drafts of the bit-manipulation extensions
        return code[0] & 0x77 == 0x33 and code[3] >> 1 not in (0, 1, 32)
    if arch.name.startswith("mips"):  # after `jalx` it stays in the other instruction set
        if pointer & 1:
            return any(half >> 10 == 7 for half in unpack_from(f"{arch.prefix}3H", code))
        first, second = arch.instruction_words(code[:8])
        # It has no p-code for `pll.ps` and its kin, and crashes on one in a delay slot.
        return 29 in (first >> 26, second >> 26) or second & 0xFFE0_003C == 0x46C0_002C
    return arch.name == "arm" and _upsets_on_arm(code, pointer)


def _upsets_on_arm(code: bytes, pointer: int) -> bool:
    """It corrupts its heap on the loads and stores of floating-point registers.

    Calls, `it`, `bx pc` and `mov lr, pc` leave state behind in its context, by address, which
    changes how it reads other code.
    """
    if pointer & 1:
        first, second = unpack_from("<HH", code)
        word, calls = first << 16 | second, first >> 11 == 0x1E and second >> 14 == 3
        leaves_state = calls or first >> 8 == 0xBF or first in (0x46FE, 0x4778)
        return leaves_state or word & 0xEE000E00 == 0xEC000A00
    (word,) = unpack_from("<I", code)
    calls = word >> 25 == 0x7D or word >> 24 & 15 == 11
    return bool(calls or word & 0x0FFFFFFF == 0x01A0E00F or word & 0x0E000E00 == 0x0C000A00)


def lifted(arch: Arch, code: bytes, pointer: int) -> Instruction | None:
    """None for what pypcode does not know or must not see. It knows of no traps or system calls."""
    code, mode = code.ljust(16, b"\0"), pointer & ~arch.code_mask
    if upsets_pypcode(arch, code, pointer):
        return None
    if arch.name == "arm" and not mode and (condition := code[3] >> 4) < _ALWAYS:
        found = lifted(arch, code[:3] + bytes([_ALWAYS << 4 | code[3] & 15]), pointer)
        return found and found._replace(predicate=condition)
    return _lifter(arch, mode).lift(code, pointer)


def sleigh_text(arch: Arch, code: bytes, pointer: int) -> str:
    """Of an instruction that `lifted` knows."""
    return _lifter(arch, pointer & ~arch.code_mask).sleigh.text(code, pointer & arch.code_mask)


class Lifter:
    def __init__(self, arch: Arch, mode: int) -> None:
        self.arch, self.sleigh = arch, Sleigh(arch, mode)
        tracked = {
            self.sleigh.register(name).offset: slot
            for slot, name in enumerate(arch.isa.registers)
            if name not in ("pc", "cpsr")
        }
        self.slots, self.system_call = tracked, arch.slots[arch.platform.system_calls.number]
        self.parts = {at + n: slot for at, slot in tracked.items() for n in range(arch.word)}

    def lift(self, code: bytes, pointer: int) -> Instruction | None:
        address = pointer & self.arch.code_mask
        try:
            mark, *operations = self.sleigh.operations(code, address)
        except (*LIFT_ERRORS, ValueError):
            return None
        own, *in_slot = (each.size for each in mark.inputs)
        # It marks a slot with the size of the branch, which is too much after MIPS16's `jal`.
        delay_slot = 2 * len(in_slot) if self.sleigh.is_mips16 else sum(in_slot)
        reduction = _Reduction(self, pointer, own + delay_slot, delay_slot)
        for operation in operations:
            reduction.add(operation)
        return reduction.instruction(idle=not operations)


@cache
def _lifter(arch: Arch, mode: int) -> Lifter:
    return Lifter(arch, mode)


def _reads(expression: Term, slot: int | None) -> bool:
    """Whether the value is the register's, as it stands."""
    return offset_from(slot, expression) is not None


class _Reduction:
    """Runs one instruction's p-code over expressions."""

    def __init__(self, lifter: Lifter, pointer: int, size: int, delay_slot: int) -> None:
        self._lifter, self._arch = lifter, lifter.arch
        self._pointer, self._size, self._delay_slot = pointer, size, delay_slot
        self._address = pointer & lifter.arch.code_mask
        self._values: dict[tuple[str, int], tuple[Term, int]] = {}  # with their sizes
        self._writes: dict[int, Term] = {}
        self._stores: list[Store] = []
        self._literals: list[Literal] = []
        self._flow, self._conditional, self._unsure = Flow.NEXT, False, False
        self._target: Term = None
        self._compares_sp: int | None = None

    def add(self, operation: Any) -> None:
        opcode, output = operation.opcode, operation.output
        if output is not None:
            size, space, offset = output.size, output.space.name, output.offset
            slot = self._lifter.parts.get(offset) if space == "register" else None
            if size == 1 and opcode == OpCode.COPY and slot == self._lifter.system_call:
                self._set_low_byte(offset, self._read(operation.inputs[0]))
                return
            if size < 4 and slot is None and opcode not in _COMPARISONS:  # flags, mostly
                self._values[space, offset] = None, size
                return
            value = self._compute(opcode, operation.inputs, size)
            self._values[space, offset] = value, size
            if slot is not None:
                whole = size == self._arch.word and offset in self._lifter.slots
                self._writes[slot] = value if whole and not self._unsure else None
        elif opcode == OpCode.STORE:
            _, address, value = operation.inputs
            if at := self._read(address):
                whole = value.size == self._arch.word and not self._unsure
                self._stores.append(Store(at, self._read(value) if whole else None, value.size))
        elif opcode in _FLOWS:
            self._branch(opcode, operation.inputs[0])

    def _set_low_byte(self, offset: int, value: Term) -> None:
        """As musl sets the number of a system call on x86."""
        slot = self._lifter.system_call
        rest = Expression(
            Operation.AND,
            direct(value) or 0,
            left=register(slot),
            right=constant(self._arch.address_mask & ~0xFF),
        )
        plain = direct(value) is not None and not (self._unsure or self._writes)
        self._writes[slot] = rest if plain and offset in self._lifter.slots else None
        self._values["register", offset] = value, 1

    def _branch(self, opcode: OpCode, where: Any) -> None:
        to_next = where.offset == self._address + self._size
        if opcode not in _DIRECT:
            self._flow, self._target = _FLOWS[opcode], _untagged(self._read(where))
        elif where.space.name == "const":  # within the instruction's own p-code
            self._unsure = True
        elif opcode == OpCode.CBRANCH and to_next:
            self._conditional = True
        elif opcode == OpCode.BRANCH and to_next and self._only_ends():
            pass
        elif where.offset != self._address or not self._conditional:  # else x86's rep
            self._flow = _FLOWS[opcode]
            self._target = constant(where.offset + self._pointer - self._address)
            self._conditional |= opcode == OpCode.CBRANCH

    def _only_ends(self) -> bool:
        """Whether a branch to the next instruction is no more than the end of the p-code."""
        return self._arch.link in self._writes if self._delay_slot else bool(self._values)

    def _read(self, node: Any) -> Term:
        space, offset, size = node.space.name, node.offset, node.size
        if space == "const":
            return constant(offset)
        if space == "ram":
            return self._load(constant(offset), size)
        if found := self._values.get((space, offset)):
            value, whole = found
        elif space == "register" and offset in self._lifter.slots:
            value, whole = register(self._lifter.slots[offset]), self._arch.word
        else:
            return None
        if size == whole:
            return value
        return _low(value, size) if size < whole and self._arch.isa.code_order == "little" else None

    def _load(self, address: Term, size: int) -> Term:
        if (fixed := direct(address)) is not None:
            self._literals.append(Literal(fixed, size))
        return load(address) if size == self._arch.word else None

    def _compute(self, opcode: OpCode, inputs: list[Any], size: int) -> Term:
        if opcode in (OpCode.COPY, OpCode.INT_ZEXT):
            return self._read(inputs[0])
        if opcode == OpCode.LOAD:
            return self._load(self._read(inputs[1]), size)
        if opcode == OpCode.INT_SEXT:
            sign = constant(1 << 8 * inputs[0].size - 1)
            flipped = self._combine(OpCode.INT_XOR, self._read(inputs[0]), sign, size)
            return self._combine(OpCode.INT_SUB, flipped, sign, size)
        if opcode == OpCode.INT_2COMP:
            return self._combine(OpCode.INT_SUB, constant(0), self._read(inputs[0]), size)
        if opcode == OpCode.INT_NEGATE:
            ones = constant((1 << 8 * size) - 1)
            return self._combine(OpCode.INT_XOR, self._read(inputs[0]), ones, size)
        if opcode not in _ARITHMETIC and opcode not in _COMPARISONS:
            return None
        left, right = self._read(inputs[0]), self._read(inputs[1])
        slots = [
            side.slot for side in (left, right) if side and side.operation is Operation.REGISTER
        ]
        if opcode in _COMPARISONS and len(slots) == 2 and self._arch.sp in slots:
            self._compares_sp = sum(slots) - self._arch.sp
        return self._combine(opcode, left, right, size) if opcode in _ARITHMETIC else None

    def _combine(self, opcode: OpCode, left: Term, right: Term, size: int) -> Term:
        if left is None or right is None:
            return None
        function = _ARITHMETIC[opcode]
        if left.operation == right.operation == Operation.CONSTANT:
            return constant(function(left.addend, right.addend) & (1 << 8 * size) - 1)
        if left == right and opcode in (OpCode.INT_OR, OpCode.INT_XOR):
            return left if opcode == OpCode.INT_OR else constant(0)
        if right == constant(0) and opcode in (OpCode.INT_OR, OpCode.INT_LEFT):
            return left
        if left == constant(0) and opcode == OpCode.INT_OR:
            return right
        if opcode == OpCode.SUBPIECE:
            opcode, right = OpCode.INT_RIGHT, constant(8 * right.addend)
        whole = Expression(_OPERATIONS[opcode], left=left, right=right)
        if size != self._arch.word:
            return _low(whole, size)
        if opcode not in (OpCode.INT_ADD, OpCode.INT_SUB):
            return whole
        sign = 1 if opcode == OpCode.INT_ADD else -1
        if direct(left) is not None and sign == 1:
            left, right = right, left
        if direct(right) is not None:
            return plus(left, sign * signed(right.addend, 8 * size))
        return whole

    def instruction(self, idle: bool) -> Instruction:
        arch, flow, target = self._arch, self._flow, self._target
        writes = {s: value for s, value in self._writes.items() if value != register(s)}
        writes.pop(arch.slots.get("zero"), None)
        new_sp = writes.get(arch.sp)
        stores = tuple(
            store._replace(address=Expression(Operation.NEW_SP))
            if store.address == new_sp
            else store
            for store in self._stores
        )
        if flow is not Flow.NEXT and arch.links:
            pops = target and new_sp and not self._delay_slot
            if any(writes.get(link) == constant(self._pointer + self._size) for link in arch.links):
                flow = Flow.CALL
            elif any(_reads(target, link) for link in arch.links) or pops:
                flow = Flow.RETURN
            else:
                flow = Flow.JUMP
        values = (target, *writes.values(), *(store.value for store in stores))
        return Instruction(
            self._size,
            flow,
            target,
            tuple(map(Write._make, writes.items())),
            stores,
            self._conditional,
            tuple(self._literals),
            reads_link=any(_reads(value, arch.link) for value in values),
            delay_slot=self._delay_slot,
            compares_sp=self._compares_sp,
            idle=idle or (flow is Flow.NEXT and bool(self._writes) and not writes and not stores),
        )


def _low(value: Term, size: int) -> Term:
    mask = (1 << 8 * size) - 1
    if (fixed := direct(value)) is not None:
        return constant(fixed & mask)
    return value and Expression(Operation.AND, left=value, right=constant(mask))


def _untagged(target: Term) -> Term:
    """Takes off the masking of low bits that a jump does to its target."""
    masks = target and target.operation is Operation.AND
    if target and masks and (direct(target.right) or 0) & 0xFFFF >= 0xFFFC:
        return target.left
    if target and masks and (direct(target.left) or 0) & 0xFFFF >= 0xFFFC:
        return target.right
    return target
