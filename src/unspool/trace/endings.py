"""How a block ends.

Where branches have delay slots, a block ends with the slot. At the end of a page QEMU parts the
two. The first block then only goes on, and the branch counts as the ending of the slot's block.
"""

from typing import NamedTuple

from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, Write, constant, direct, register
from unspool.trace.tracker import Exit
from unspool.trace.translation import Ending, Translation

_EMPTY_SLOT = bytes(4)  # what a slot holds has no say in where its branch leads
_LOOK_BACK = 4  # instructions from a block's end that can tell what its branch is


class _Piece(NamedTuple):
    """An instruction that has not been decoded."""

    address: int
    code: bytes


class _Seam(NamedTuple):
    """Where a block goes on in another."""

    path: str | None
    pointer: int


class Endings:
    """It must be asked about a block before the one that this runs on into."""

    def __init__(self, arch: Arch) -> None:
        self._arch = arch
        self._before: dict[_Seam, list[_Piece]] = {}

    def of(self, block: Translation, mode: int) -> Ending:
        if not block.code:  # QEMU plays a routine of the kernel's
            return Ending(Exit.RETURN, at=block.starts()[-1])
        if self._arch.isa.delay_slots:
            return self._with_slots(block, mode)
        arch, pointer = self._arch, block.address + mode
        start = len(block.code) - block.sizes[-1]
        last = block.instruction(arch, start, pointer)
        # QEMU 7.2 lists a part of an x86 instruction that it then leaves to the next block.
        if not last or last.size != block.sizes[-1]:
            return Ending(Exit.NEXT, at=start)
        found = self._by(last, start)
        if found.exit is Exit.INDIRECT_CALL and last.reads_link and not start:
            return Ending(Exit.RETURN)  # the `blrl` in PowerPC's old GOT
        if found.exit in (Exit.INDIRECT_JUMP, Exit.RETURN) and arch.link and start:
            before = block.instruction(arch, start - block.sizes[-2], pointer)
            if before and before.writes == (Write(arch.link, constant(block.end + mode)),):
                return found._replace(exit=Exit.INDIRECT_CALL)  # `mov lr, pc; bx r3`
        return found

    def _by(self, last: Instruction, at: int) -> Ending:
        if last.flow in (Flow.NEXT, Flow.STOP):
            return Ending(Exit.NEXT, at=at)
        conditional, calls = last.conditional or last.predicate is not None, last.flow is Flow.CALL
        if (target := direct(last.target)) is not None:
            address, kind = target & self._arch.code_mask, Exit.CALL if calls else Exit.JUMP
            return Ending(kind, conditional, address, target - address, at, last.annuls)
        other = Exit.RETURN if last.flow is Flow.RETURN else Exit.INDIRECT_JUMP
        return Ending(Exit.INDIRECT_CALL if calls else other, conditional, at=at)

    def _with_slots(self, block: Translation, mode: int) -> Ending:
        tail = zip(block.starts()[-_LOOK_BACK:], block.sizes[-_LOOK_BACK:], strict=True)
        own = [_Piece(block.address + at, block.code[at : at + size]) for at, size in tail]
        pieces = [*self._before.get(_Seam(block.path, block.address + mode), ()), *own]
        del pieces[:-_LOOK_BACK]
        found = self._of_pieces(pieces, block.address, mode)
        if found.exit is Exit.NEXT:
            self._before[_Seam(block.path, block.end + mode)] = pieces
        return found

    def _of_pieces(self, pieces: list[_Piece], start: int, mode: int) -> Ending:
        *earlier, last = pieces
        branch = self._decoded(earlier[-1], mode) if earlier else None
        if branch and branch.delay_slot:
            last = earlier.pop()
        elif not (branch := self._decoded(last, mode)) or branch.delay_slot:
            return Ending(Exit.NEXT, at=last.address - start, awaits_slot=bool(branch))
        found = self._by(branch, last.address - start)
        if found.exit is Exit.INDIRECT_CALL and self._keeps_link_for_binder(earlier, mode):
            return found._replace(exit=Exit.INDIRECT_JUMP)
        return found

    def _keeps_link_for_binder(self, pieces: list[_Piece], mode: int) -> bool:
        """As in `move t7, ra; jalr t9`. The binder goes on to the callee and never comes back."""
        arch = self._arch
        if not arch.abi.binder_link or arch.link is None:
            return False
        copy = Write(arch.slots[arch.abi.binder_link], register(arch.link))
        return any(
            each and copy in each.writes for each in (self._decoded(p, mode) for p in pieces)
        )

    def _decoded(self, piece: _Piece, mode: int) -> Instruction | None:
        decoder = self._arch.isa.decoder(self._arch)
        return decoder.instruction(self._arch, piece.code + _EMPTY_SLOT, piece.address + mode)
