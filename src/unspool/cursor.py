"""Stepping through a stack a frame at a time, as libunwind's cursor does."""

from unspool.arch import ARCHES
from unspool.errors import UnspoolError, UnwindError
from unspool.frames import End, Frame, Kind
from unspool.modules.locate import Locator
from unspool.sources.target import Target
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import MAX_DEPTH, Unwinder
from unspool.walk.snapshot import Snapshot, as_paths

_FIRST_DEPTH = 64
_LOOKAHEAD = 2  # the walk may still change its mind about its last frames


def _space_of(snapshot: Snapshot) -> Space:
    if not (arch := ARCHES.get(snapshot.arch)):
        raise UnspoolError(
            snapshot.arch, "no such architecture", f"give one of {', '.join(ARCHES)}"
        )
    taken: Space | None = snapshot._space
    if (
        taken
        and taken.target.memory is snapshot.memory
        and taken.addresses.mappings is snapshot.mappings
    ):
        return taken
    target = Target("snapshot", arch, [], snapshot.memory, list(snapshot.mappings))
    if taken:
        target.files, target.partial = taken.target.files, taken.target.partial
    if taken and not (snapshot.sysroot or snapshot.debug_dir):
        locator = taken.unwinder.locator
    else:
        locator = Locator(as_paths(snapshot.sysroot), as_paths(snapshot.debug_dir))
    return Space(Unwinder(Unwinding(locator)), target)


class Cursor:
    """Starts at a snapshot's innermost frame, and moves outward over the real frames."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._space, self._start, self._index = _space_of(snapshot), snapshot.registers, 0
        self._arch, self._depth = self._space.target.arch, _FIRST_DEPTH
        self._walk = self._space.walk(self._start, self._depth, keep=True)
        if not self._walk.steps:
            names = f"pc and {self._arch.abi.stack_pointer}"
            raise UnspoolError("the snapshot", "it lacks a register", f"give at least {names}")

    def step(self) -> bool:
        """Moves to the caller. Returns False, and stays, in the outermost frame.

        Raises UnwindError, and stays, if there is a caller that cannot be found.
        """
        near_limit = self._index + 1 + _LOOKAHEAD >= self._depth
        if near_limit and self._walk.end is End.TOO_DEEP and self._depth < MAX_DEPTH:
            self._depth = min(4 * self._depth, MAX_DEPTH)
            self._walk = self._space.walk(self._start, self._depth, keep=True)
        if self._index + 1 < len(self._walk.steps):
            self._index += 1
            return True
        if self._walk.end in (End.OUTERMOST, End.GUESSED):
            return False
        raise UnwindError(self.frame.label, self._walk.end)

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The tail-call and inline frames that this real frame brings, and then itself."""
        return self._space.unwinder.frames_of[self._walk.steps[self._index]]

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def function(self) -> str | None:
        return self.frame.function

    @property
    def function_offset(self) -> int | None:
        return self.frame.function_offset

    @property
    def is_signal_frame(self) -> bool:
        """True in the trampoline that a handler returns to: the next frame was interrupted."""
        return self.frame.kind is Kind.SIGNAL

    @property
    def registers(self) -> dict[str, int]:
        """Those that are known in this frame. After a call, a scratch register is not."""
        arch, site = self._arch, self._space.unwinder.site(self._walk.steps[self._index])
        kept = (*arch.preserved, arch.sp, arch.pc)
        return {
            arch.isa.registers[slot]: value
            for slot, value in self._walk.registers[self._index].items()
            if slot in kept or (site and site.interrupted)
        }

    def register(self, name: str) -> int | None:
        """By any of its names; "pc" and "sp" serve everywhere. None if it is not known here."""
        if (slot := self._arch.slot_named(name)) is None:
            raise KeyError(name)
        return self.registers.get(self._arch.isa.registers[slot])

    @property
    def pc(self) -> int:
        return self.frame.address

    @property
    def sp(self) -> int | None:
        return self.register("sp")
