"""The addresses that an instruction reads and writes, against SLEIGH's p-code."""

import operator
import random
from collections import Counter

import pytest
from pypcode import OpCode

from tests.support import LIBC_ROWS, library
from tests.support.encodings import PATTERN_ROWS, arch_of, decoded, pointer_to, real_encodings
from tests.support.lifter import LIFT_ERRORS, Sleigh, address_to_try, upsets_pypcode
from unspool.arch.model import signed
from unspool.binary.elf import ElfFile
from unspool.diagnosis.evaluation import evaluated

_OPERATORS = {
    OpCode.INT_ADD: operator.add,
    OpCode.INT_SUB: operator.sub,
    OpCode.INT_MULT: operator.mul,
    OpCode.INT_AND: operator.and_,
    OpCode.INT_OR: operator.or_,
    OpCode.INT_LEFT: lambda value, amount: value << min(amount, 64),
    OpCode.INT_RIGHT: operator.rshift,
    OpCode.INT_2COMP: operator.neg,
    OpCode.COPY: int,
    OpCode.INT_ZEXT: int,
}


def _encodings(row):
    if row in PATTERN_ROWS:
        return real_encodings(row)
    file = library(row, "libc.so.6")
    text = ElfFile.open(file).section(".text")
    code, found, at = file.read_bytes()[text.offset :][: text.size], {}, 0
    while at < len(code):
        size = instruction.size if (instruction := decoded(row, code[at : at + 16], 0)) else 1
        found[code[at : at + size]] = None
        at += size
    return list(found)


def _first_access(sleigh, code, address, known):
    """Its address and whether it writes, if p-code works that out from the general registers."""
    values = dict(known)
    for op in sleigh.operations(code, address)[1:]:
        inputs = [
            v.offset if v.space.name == "const" else values.get((v.space.name, v.offset, v.size))
            for v in op.inputs
        ]
        if op.opcode in (OpCode.LOAD, OpCode.STORE):
            return None if inputs[1] is None else (inputs[1], op.opcode is OpCode.STORE)
        if out := op.output:
            result = None
            if None not in inputs and op.opcode in _OPERATORS:
                result = _OPERATORS[op.opcode](*inputs)
            elif None not in inputs and op.opcode is OpCode.INT_SEXT:
                result = signed(inputs[0], 8 * op.inputs[0].size)
            values[out.space.name, out.offset, out.size] = result and result % (1 << 8 * out.size)
    return None


@pytest.mark.parametrize("count", [1500, pytest.param(10**6, marks=pytest.mark.test_all)])
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_those_of_the_c_library(row, count):
    arch, chance, sleigh = (
        arch_of(row),
        random.Random(row),
        Sleigh(arch_of(row), pointer_to(row, 0)),
    )
    # Multiples of 64, as some vector instructions round their address down.
    registers = {name: chance.getrandbits(8 * arch.word) & -64 for name in arch.isa.registers}
    registers |= {"zero": 0}
    known = {}
    for name in set(arch.isa.registers) - {"pc", "cpsr"}:
        place = sleigh.register(name)
        low_half = place.offset + (arch.word - 4) * (arch.order == "big")
        known["register", low_half, 4] = registers[name] & 0xFFFF_FFFF
        known["register", place.offset, arch.word] = registers[name]

    encodings, compared, wrong = _encodings(row), 0, Counter()
    for code in chance.sample(encodings, min(count, len(encodings))):
        start = address_to_try(row)
        instruction, pointer = decoded(row, code, start), pointer_to(row, start)
        if not instruction or instruction.idle:
            continue
        if upsets_pypcode(arch, code.ljust(16, b"\0"), pointer):
            continue
        try:
            expected = _first_access(sleigh, code, start, known)
        except LIFT_ERRORS:
            continue
        if not expected:
            continue
        address, writes = expected
        ours = [
            (evaluated(access.address, arch, registers, lambda _: None), access.writes)
            for access in arch.isa.decoder(arch).accesses(arch, code, pointer)
        ]
        compared += 1
        if row.startswith("mips"):  # `lwl` and its kin are p-code for the whole aligned word
            ours += [(at & -size, written) for at, written in ours for size in (4, 8)]
        # p-code reads before it writes, and may begin a list of registers at either end.
        if not any(0 <= address - at < 64 and (written or not writes) for at, written in ours):
            mnemonic = sleigh.text(code, address_to_try(row)).split()[0]
            wrong[mnemonic] += not mnemonic.startswith("fmv")  # which SLEIGH takes for a load
    assert compared > 100
    # ARM has data among its code, which reads as addresses with a rotation. The scale of an
    # AVX-512 read's offset is not in our tables.
    allowed = compared * {"arm": 0.04, "x86_64": 0.02}.get(row, 0.004)
    assert wrong.total() <= allowed, (compared, wrong)
