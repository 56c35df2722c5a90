from unspool.arch.instruction import Access, Instruction
from unspool.arch.model import Arch

class InstructionDecoder:
    def instruction(self, arch: Arch, code: bytes, pointer: int) -> Instruction | None: ...
    def accesses(self, arch: Arch, code: bytes, pointer: int) -> list[Access]:
        """Where it reads and writes memory, as far as the general registers tell."""
