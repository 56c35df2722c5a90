"""How Breakpad's symbol files spell the registers."""

from unspool.arch.mips_decoding import general_registers
from unspool.arch.model import Arch


def register_names(arch: Arch) -> list[str]:
    """By slot."""
    spelling, registers = arch.platform.breakpad, arch.isa.registers
    if spelling.machine.startswith("mips"):  # it has o32's names for n64 too
        registers = (*general_registers(4)[:30], "fp", *registers[31:])
    return [spelling.prefix + (spelling.pc if name == "pc" else name) for name in registers]
