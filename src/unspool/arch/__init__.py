"""Facts about each architecture, a file a family. No other package asks which one it has."""

from unspool.arch import aarch64, arm, mips, powerpc, riscv, x86
from unspool.arch.model import Arch, ByteOrder

_FAMILIES = x86, aarch64, arm, powerpc, riscv, mips
ARCHES: dict[str, Arch] = {arch.name: arch for family in _FAMILIES for arch in family.ARCHES}


def from_elf(machine: int, word: int, order: ByteOrder, flags: int) -> Arch | None:
    for arch in ARCHES.values():
        same = (arch.elf_machine, arch.word, arch.order) == (machine, word, order)
        if same and arch.elf_abi(flags):
            return arch
    return None


def unsupported(machine: int, word: int, flags: int) -> str | None:
    """The name of a variant, such as "microMIPS", that we know of and cannot unwind."""
    return mips.unsupported(machine, word, flags)


__all__ = ["ARCHES", "Arch", "ByteOrder", "from_elf", "unsupported"]
