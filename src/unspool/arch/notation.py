"""How a family's instructions are written: what Capstone needs, and where objdump's text differs.

Each family has a module such as `x86_notation.py`, which is imported only when code is shown.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Printed(NamedTuple):
    """An instruction as Capstone has it. If it does not know it, the mnemonic is empty."""

    mnemonic: str
    operands: str
    code: bytes
    address: int


class Notation(NamedTuple):
    """Capstone's constants go by their names, without a prefix such as `CS_ARCH_`.

    Releases 5 and 6 differ in those. So these list the names of both, and one that the installed
    release lacks is passed over.
    """

    architecture: tuple[str, ...]  # empty if Capstone lacks it, and `spell` needs only the bytes
    modes: tuple[str, ...]
    # The text as GNU objdump has it, less any comment. None if the instruction is not known.
    spell: Callable[[Printed], str | None]
    # It matches the start of the text of all that may jump, call, return or trap, and maybe more.
    may_branch: re.Pattern[str]
    directives: Mapping[int, str]  # for data, by its size in bytes
    older_modes: tuple[str, ...] = ()  # to try for what is no instruction in `modes`
    syntax: tuple[str, ...] = ()
    # How the mnemonics start of branches whose text, in Capstone, does not tell them apart.
    ambiguous: tuple[str, ...] = ()
    # For an instruction that is not known, if not as for data: by each size that one can have.
    unknown: Mapping[int, str] = {}


NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"  # Capstone writes the small ones in decimal
_HEXADECIMAL = re.compile(r"-?0x[0-9a-f]+")


def in_decimal(operands: str) -> str:
    if "0x" not in operands:
        return operands
    return _HEXADECIMAL.sub(lambda number: str(int(number[0], 16)), operands)
