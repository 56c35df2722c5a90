"""Refusing a file by the name of its variant, such as microMIPS."""

from unspool.arch import Arch
from unspool.arch.supported import advice_for, why_not
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError, UnspoolError


def refusal(subject: object, variant: str, what: str = "it") -> UnspoolError:
    return UnspoolError(subject, f"{what} {why_not(variant)}", advice_for(variant))


def arch_of_program(elf: ElfFile, source: str) -> Arch:
    """`elf` is the core or the program of the process that the user calls `source`."""
    if elf.unsupported:
        raise refusal(source, elf.unsupported, "its program")
    if not elf.arch:
        raise FormatError("its architecture is not one that unspool knows")
    return elf.arch
