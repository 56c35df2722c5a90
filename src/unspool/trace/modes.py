"""Which instruction set a block is in, where there are two. QEMU does not tell a plugin.

A *mode* is what a code pointer adds to an address. Most architectures have only mode 0.
"""

from unspool.arch import Arch
from unspool.trace.translation import Block, Spot, Translation

_SAMPLE = 32  # bytes, by which the instruction set is judged


class BlockModes:
    def __init__(self, arch: Arch) -> None:
        self._arch = arch
        self._expected: dict[int, int] = {}  # by address, from the blocks that lead there

    def of(self, block: Translation, spot: Spot) -> int:
        """By the sizes of its instructions; the symbols; the way here; or else the odds."""
        isa, binary = self._arch.isa, spot.file and spot.file.binary
        fitting = isa.fitting_modes(block.address, block.sizes, block.code)
        if len(fitting) == 1:
            return fitting[0]
        if binary and (symbol := binary.symbols.at(spot.address)):
            if (mark := binary.symbols.mark_at(spot.address) or "") in isa.marked_modes:
                return isa.marked_modes[mark]
            if symbol.is_function:
                return symbol.pointer - symbol.start
        if block.address in self._expected:
            return self._expected[block.address]
        code = binary.read(spot.address, _SAMPLE) if binary else block.code
        return isa.modes(self._arch, code, block.address)[0] - block.address

    def learn_from(self, block: Block) -> None:
        self._expected[block.ending.target] = block.ending.target_mode
        self._expected.setdefault(block.end, block.mode)
