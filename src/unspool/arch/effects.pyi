from unspool.arch.instruction import Instruction
from unspool.arch.model import Arch

class InstructionDecoder:
    def instruction(self, arch: Arch, code: bytes, pointer: int) -> Instruction | None: ...
