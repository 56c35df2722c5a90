"""Instructions as text from a table, for a family that Capstone knows too little of.

A line has the three columns of patterns.py, but its last is the operands:

    addiu slti   9,10:6 rs:5 rt:5 imm:16   rt,rs,imm

The mnemonics go with the encoding's alternatives, in order. In the text, a word that has a Writer
stands for what that returns, and the name of any other field for its value in decimal.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import cycle, groupby
from typing import NamedTuple

from unspool.arch.model import signed
from unspool.arch.patterns import Pattern, PatternTable, read_patterns

Fields = Mapping[str, int]  # with `address`, and `next` for that of the next instruction
Writer = Callable[[Fields], str]

_WORD = re.compile(r"(\w+)")
_KEY_BITS = 5  # the highest, which every pattern must fix


class _Form(NamedTuple):
    pattern: Pattern
    text: str


class TextTable:
    def __init__(
        self, table: str, unit: int, writers: Mapping[str, Writer], signed_fields: Collection[str]
    ) -> None:
        """An instruction is one or two units of `unit` bytes."""
        self._unit, self._writers, self._signed = unit, writers, signed_fields
        self._forms = defaultdict[int, list[_Form]](list)
        patterns = read_patterns(PatternTable(table, "", {}, unit, key=0))
        for (mnemonics, operands, _), alike in groupby(
            patterns, lambda each: (each.mnemonics, each.effect, each.parts)
        ):
            for pattern, mnemonic in zip(alike, cycle(mnemonics.split())):
                form = _Form(pattern, f"{mnemonic} {operands}".rstrip())
                self._forms[pattern.value >> 16 * unit - _KEY_BITS].append(form)

    def text(self, bits: int, size: int, address: int) -> str | None:
        """`bits` are the instruction's `size` bytes, with its first unit highest."""
        bits <<= 8 * (2 * self._unit - size)
        for pattern, text in self._forms.get(bits >> 16 * self._unit - _KEY_BITS, ()):
            if bits & pattern.mask == pattern.value and pattern.size == size:
                fields = {"address": address, "next": address + size} | self._fields(pattern, bits)
                return "".join(self._written(part, fields) for part in _WORD.split(text))
        return None

    def _fields(self, pattern: Pattern, bits: int) -> dict[str, int]:
        values = {}
        for name, (pieces, _) in pattern.fields().items():
            value = sum((bits >> p.shift & (1 << p.width) - 1) << p.place for p in pieces)
            if name in self._signed:
                value = signed(value, max(piece.place + piece.width for piece in pieces))
            values[name] = value
        return values

    def _written(self, word: str, fields: Fields) -> str:
        if writer := self._writers.get(word):
            return writer(fields)
        return word and str(fields.get(word, word))
