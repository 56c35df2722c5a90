"""Refusing a process by the name of its program's variant, such as microMIPS.

A library of such a variant is only a file that we lack: see `locate.Unsupported`.
"""

from unspool.arch import Arch
from unspool.arch.supported import advice_for, why_not
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError, UnspoolError


def refuse_variant(source: str, variant: str | None) -> None:
    """Raises if there is one. `source` is what the user calls the dump, process or recording."""
    if variant:
        raise UnspoolError(source, f"its program {why_not(variant)}", advice_for(variant))


def arch_of_program(elf: ElfFile, source: str) -> Arch:
    """`elf` is the process's core or its program."""
    refuse_variant(source, elf.unsupported)
    if not elf.arch:
        raise FormatError("its architecture is not one that unspool knows")
    return elf.arch
