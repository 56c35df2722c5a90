"""The notation in which an instruction set is a table, as in aarch64_patterns.py.

A pattern is a line of three columns, with two spaces or more between them: the mnemonics, the
encoding and the effect. A long effect goes on in lines that are indented by four.

    addi   imm[11:0] rs1 000 rd 0010011   rd = rs1 + signed(imm)

The first pattern that fits counts, and bytes that fit none are no instruction. semantics.py
describes effects. An encoding has its parts from the highest bit down, as manuals draw them:

    01x0            bits, where x is either
    31:6            a number in decimal, six bits wide
    23,55:10        one of several; `XO=23,55:10` also gives the bits a name
    imm:12          a field of twelve bits, or of one if there is no width. `x:12` is for no use
    imm[12|10:5]    bits 12 and 10 to 5 of a field, which may go on in other parts
    rd              a field that the table declares as a Register
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Register(NamedTuple):
    """A kind of field that holds a register's slot. In effects, `Xn|SP` and `rd'` are Xn and rd."""

    width: int
    zero: int = -1  # the number that reads as 0, and to which nothing is written
    first: int = 0  # the slot that the number 0 stands for
    excluded: int | None = None  # the number with which this is no instruction
    slots: tuple[int, ...] = ()  # for each of up to eight numbers, where they are not in a row


class PatternTable(NamedTuple):
    patterns: str
    helpers: str  # functions for the effects to call
    registers: Mapping[str, Register]
    unit: int  # in bytes. An instruction is one or two of these, each in the code's byte order
    key: int  # the lowest of the eight bits of the first unit that best tell patterns apart
    first_unit_low: bool = False  # the manual draws the first unit on the right
    pc_offset: int = 0  # how far beyond the instruction's address the pc reads


class Piece(NamedTuple):
    """Some bits of a field that lie side by side in the instruction."""

    shift: int  # where they are in the two units that the matcher reads
    width: int
    place: int  # and where in the field


class Field(NamedTuple):
    pieces: list[Piece]
    register: Register | None


class _Part(NamedTuple):
    width: int
    mask: int = 0
    values: tuple[int, ...] = (0,)
    name: str = ""
    pieces: tuple[Piece, ...] = ()  # with their shifts from the part's lowest bit
    register: Register | None = None


class Pattern(NamedTuple):
    mnemonics: str
    mask: int
    value: int
    size: int
    parts: list[_Part]
    shift: int  # of its lowest bit
    effect: str

    def fields(self) -> dict[str, Field]:
        fields: dict[str, Field] = {}
        shift = self.shift
        for part in reversed(self.parts):
            for piece in part.pieces:
                field = fields.setdefault(part.name, Field([], part.register))
                field.pieces.append(Piece(shift + piece.shift, piece.width, piece.place))
            shift += part.width
        return fields


_LINE = re.compile(r"^([^\s#](?: ?\S)*)  +((?: ?\S)+) *(.*(?:\n    .*)*)", re.M)
_NAME = re.compile(r"\w*")


def read_patterns(table: PatternTable) -> Iterator[Pattern]:
    known: dict[str, _Part] = {}
    for mnemonics, encoding, effect in _LINE.findall(table.patterns):
        parts, width, mask, values = [], 0, 0, [0]
        for text in encoding.split():
            part = known.get(text) or known.setdefault(text, _part(text, table.registers))
            parts.append(part)
            width, mask = width + part.width, mask << part.width | part.mask
            if len(values) == len(part.values) == 1:  # the usual case, which this makes quick
                values[0] = values[0] << part.width | part.values[0]
            else:
                values = [value << part.width | low for value in values for low in part.values]
        if width not in (8 * table.unit, 16 * table.unit):
            raise ValueError(f"the encoding of {mnemonics} has {width} bits")
        shift = 0 if table.first_unit_low else 16 * table.unit - width
        effect = effect.replace("\n    ", "\n")
        for value in values:
            yield Pattern(
                mnemonics, mask << shift, value << shift, width // 8, parts, shift, effect
            )


def _part(text: str, registers: Mapping[str, Register]) -> _Part:
    if not text.strip("01x"):
        mask = int(text.replace("0", "1").replace("x", "0"), 2)
        return _Part(len(text), mask, (int(text.replace("x", "0"), 2),))
    if text.endswith("]"):
        name, ranges = text[:-1].split("[")
        pieces, width = [], 0
        for bits in reversed(ranges.split("|")):
            high, _, low = bits.partition(":")
            place = int(low or high)
            pieces.append(Piece(width, int(high) - place + 1, place))
            width += pieces[-1].width
        return _Part(width, name=name, pieces=tuple(pieces), register=registers.get(name))
    kind, _, digits = text.partition(":")
    register = registers.get(kind)
    width = int(digits) if digits else register.width if register else 1
    whole = (Piece(0, width, 0),)
    name, _, numbers = kind.rpartition("=")
    if numbers[0].isdigit() and not register:
        return _Part(width, (1 << width) - 1, tuple(map(int, numbers.split(","))), name, whole)
    return _Part(width, name=_NAME.findall(kind)[0], pieces=whole, register=register)
