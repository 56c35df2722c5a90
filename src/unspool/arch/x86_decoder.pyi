from unspool.arch.effects import InstructionDecoder
from unspool.arch.instruction import Instruction
from unspool.arch.model import Arch

class X86Decoder(InstructionDecoder):
    def __init__(self, arch: Arch) -> None: ...
    def frame_change(self, code: bytes) -> Instruction | None: ...
