"""The interpreter's thread states, and the chain of frames in each.

One call of the evaluation loop runs a Python function and those that it calls directly. It keeps
a struct among its own local variables: a _PyCFrame in 3.11, and from 3.12 on a dummy frame in the
chain. We call that struct's address the *anchor*. It tells which thread and which native frame.
"""

from collections.abc import Iterator
from typing import NamedTuple

from unspool import limits
from unspool.diagnosis.cpython.layouts import Layout
from unspool.diagnosis.cpython.memory import Broken, Memory
from unspool.frames import End

_DUMMY, _LAST_OWNER = 3, 4  # of a frame's `owner`: from 3 on it lies on the C stack
_TAG_BITS = 3  # of a reference to a code object, from 3.14 on


class State(NamedTuple):
    """A PyThreadState. A thread has one for each interpreter that it has entered."""

    address: int
    tid: int | None  # in the process's own pid namespace; None if it may be another thread's


class States(NamedTuple):
    found: list[State]
    end: End | None  # why there may be more


class Position(NamedTuple):
    """Where a frame is."""

    code: int
    instruction: int
    copy: int  # see Layout.frame_copy


class Evaluation(NamedTuple):
    """One call of the evaluation loop."""

    positions: list[Position]  # innermost first
    anchor: int | None  # None if the chain broke before it


class Chain(NamedTuple):
    evaluations: list[Evaluation]  # innermost first
    end: End | None  # why it is not whole

    @property
    def first_anchor(self) -> int | None:
        return self.evaluations[0].anchor if self.evaluations else None


class StateReader:
    """All its work together is bounded, however the pointers loop or join."""

    def __init__(self, memory: Memory, layout: Layout, runtime: int) -> None:
        self._memory, self._layout, self._runtime = memory, layout, runtime
        self._frames_left = limits.PYTHON_FRAMES.most

    def states(self) -> States:
        found: list[State] = []
        try:
            for state in self._states():
                found.append(state)
        except Broken as broken:
            return States(found, broken.reason)
        return States(found, None)

    def _states(self) -> Iterator[State]:
        memory, at, seen = self._memory, self._layout, set[int]()

        def visit(address: int) -> None:
            if address in seen or len(seen) > limits.THREADS.most:
                raise Broken
            seen.add(address)

        interpreter = memory.word(self._runtime + at.runtime_interpreters)
        while interpreter:
            visit(interpreter)
            following = memory.word(interpreter + at.interpreter_next)
            # The main interpreter is last. Until 3.12, any thread may borrow another's first state.
            knows_tids = not following or at.cframe_current is None
            address = memory.word(interpreter + at.interpreter_threads)
            while address:
                visit(address)
                state = memory.struct(
                    address, max(at.thread_next, at.thread_interpreter, at.thread_tid)
                )
                if state.word(at.thread_interpreter) != interpreter:
                    raise Broken
                yield State(address, state.word(at.thread_tid) if knows_tids else None)
                address = state.word(at.thread_next)
            interpreter = following

    def is_current(self, state: State) -> bool:
        """Whether one that was listed a while ago is still its thread's."""
        try:
            return state.tid in (None, self._memory.word(state.address + self._layout.thread_tid))
        except Broken:
            return False

    def chain(self, state: State) -> Chain:
        evaluations, positions, end = list[Evaluation](), list[Position](), None
        try:
            for link in self._links(state):
                if isinstance(link, int):
                    evaluations.append(Evaluation(positions, link))
                    positions = []
                else:
                    positions.append(link)
        except Broken as broken:
            end = broken.reason
        if positions:
            evaluations.append(Evaluation(positions, None))
            end = end or End.BAD_FRAME
        return Chain(evaluations, end)

    def _links(self, state: State) -> Iterator[Position | int]:
        """Each frame, and after the outermost frame of an evaluation, its anchor."""
        memory, at, seen = self._memory, self._layout, set[int]()
        address = cframe = memory.word(state.address + at.thread_current)
        if at.cframe_current is not None:
            address = memory.word(cframe + at.cframe_current)
        offsets = at.frame_code, at.frame_previous, at.frame_instruction, at.frame_owner
        last = max(*offsets, at.frame_copy or 0, at.frame_is_entry or 0)
        while address:
            if address in seen:
                raise Broken
            self._frames_left -= 1
            if self._frames_left < 0 or len(seen) >= limits.PYTHON_DEPTH.most:
                raise Broken(End.TOO_DEEP)
            seen.add(address)
            frame = memory.struct(address, last)
            if (owner := frame.data[at.frame_owner]) > _LAST_OWNER:
                raise Broken
            if owner >= _DUMMY:
                yield address
            else:
                code = frame.word(at.frame_code) & ~_TAG_BITS
                copy = 0 if at.frame_copy is None else max(frame.int32(at.frame_copy), 0)
                yield Position(code, frame.word(at.frame_instruction), copy)
            if at.frame_is_entry and at.cframe_previous and frame.data[at.frame_is_entry]:
                yield cframe
                cframe = memory.word(cframe + at.cframe_previous)
            address = frame.word(at.frame_previous)
