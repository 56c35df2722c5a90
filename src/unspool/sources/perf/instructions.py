"""What the instruction at a sampled address means for the sample."""

import re

from unspool.arch import Arch
from unspool.arch.instruction import Instruction
from unspool.arch.sampling import LONGEST_INSTRUCTION, sampling_on
from unspool.modules.module import Module


def _code(module: Module | None, offset: int, size: int) -> bytes:
    """`offset` is a Site's: in the module's file or, for generated code, the address."""
    if module and (binary := module.binary):
        address = binary.code_address(offset)
        return b"" if address is None else binary.read(address, size)
    return module.jit.memory(offset, size) if module and module.jit else b""


def frame_change(arch: Arch, module: Module | None, offset: int) -> Instruction | None:
    """The instruction, if it calls, returns, or may change the stack or frame pointer."""
    decode = sampling_on(arch).frame_change
    return decode(arch, _code(module, offset, LONGEST_INSTRUCTION)) if decode else None


def trapped_before(arch: Arch, module: Module | None, offset: int) -> int:
    """How many bytes before a pc lies an instruction that may have trapped and not run; or 0."""
    decode = sampling_on(arch).trapped_before
    return decode(arch, _code(module, offset - 4, 8)) if decode else 0


def follows_system_call(arch: Arch, module: Module | None, offset: int) -> bool:
    return bool(re.search(arch.platform.system_calls.instruction, _code(module, offset - 4, 4)))
