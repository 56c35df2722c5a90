"""Instructions that are in no file."""

from unspool.arch import Arch
from unspool.arch.instruction import Instruction


def decode(arch: Arch, code: bytes, pointer: int) -> Instruction | None:
    return arch.isa.decoder(arch).instruction(arch, code, pointer)
