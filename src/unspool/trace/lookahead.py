"""Decides whose a line of QEMU's log is, where several processes could have written it.

On ARM, say, glibc makes most system calls in one routine. A parent that waits and a child that has
just been forked both stand in it, and the next line is the routine's `pop {r7, pc}`. Only the line
after that, at one of their two return addresses, shows which of them has run on.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from unspool.trace.tracker import Exit
from unspool.trace.translation import Ending, Translation

LINES_AHEAD = 256
_MOST_READINGS = 24
# What speaks against a reading. Processes take turns far more often than either of the others.
_CHANGE_OF_PROCESS, _UNKNOWN_TARGET, _HAD_ENDED = 1, 4, 16


class Position(NamedTuple):
    """As much of a process as tells where it can go next."""

    block: int  # the latest that it ran
    return_addresses: tuple[int, ...]  # the innermost comes last
    has_ended: bool  # as far as is known


class _Reading(NamedTuple):
    """One way to share out the lines so far."""

    doubt: int
    positions: tuple[Position, ...]
    writer: int  # of the last line, as an index of `positions`
    before: "_Reading | None"


class _Move(NamedTuple):
    doubt: int
    return_addresses: tuple[int, ...]


class Lookahead:
    def __init__(self, blocks: Sequence[Translation], ending: Callable[[int], Ending]) -> None:
        """The targets that `ending` gives have no Thumb bit."""
        self._blocks, self._ending = blocks, ending

    def writers(self, positions: Sequence[Position], lines: Sequence[int]) -> list[int]:
        """For some of the first lines, which are numbers of blocks, an index of `positions` each.

        The first position is of the process that wrote last. The search ends at a line that no
        reading explains, such as the first of a signal handler.
        """
        readings = [_Reading(0, tuple(positions), 0, None)]
        for block in lines:
            best: dict[tuple[Position, ...], _Reading] = {}
            extended = (new for old in readings for new in self._extended(old, block))
            for reading in sorted(extended, key=lambda reading: reading.doubt):
                best.setdefault(reading.positions, reading)
            readings = list(best.values())[:_MOST_READINGS] or readings
            if len(best) < 2:
                break
        found, reading = [], readings[0]
        while reading.before:
            found.append(reading.writer)
            reading = reading.before
        return found[::-1][: LINES_AHEAD // 2]  # the later ones have had too few lines to tell by

    def _extended(self, reading: _Reading, block: int) -> Iterator[_Reading]:
        positions = reading.positions
        for n, position in enumerate(positions):
            if move := self._move(position, self._blocks[block].address):
                doubt = reading.doubt + move.doubt + _HAD_ENDED * position.has_ended
                doubt += _CHANGE_OF_PROCESS * (n != reading.writer)
                moved = Position(block, move.return_addresses, has_ended=False)
                yield _Reading(doubt, (*positions[:n], moved, *positions[n + 1 :]), n, reading)

    def _move(self, position: Position, address: int) -> _Move | None:
        """A plain form of the tracker's rules, which counts nothing and so can be tried out."""
        last, ending = self._blocks[position.block], self._ending(position.block)
        stack = position.return_addresses
        if address == last.end and (ending.exit is Exit.NEXT or ending.conditional):
            return _Move(0, stack)
        if ending.exit in (Exit.JUMP, Exit.CALL) and address == ending.target:
            calls = ending.exit is Exit.CALL and address != last.end
            return _Move(0, (*stack, last.end) if calls else stack)
        if ending.exit in (Exit.RETURN, Exit.INDIRECT_JUMP) and stack[-1:] == (address,):
            return _Move(0, stack[:-1])
        if ending.exit is Exit.INDIRECT_CALL:
            return _Move(_UNKNOWN_TARGET, (*stack, last.end))
        starts_again = last.address <= address < last.end  # x86's rep, or a system call
        if ending.exit is Exit.INDIRECT_JUMP or starts_again:
            return _Move(_UNKNOWN_TARGET, stack)
        return None
