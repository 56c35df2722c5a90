"""The Python frames of a thread that has run on since its stack was copied.

They lie on the heap, which was not copied. Read as it changes, a chain can join frames that never
were on one stack.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from unspool.diagnosis.cpython.layouts import Layout
from unspool.diagnosis.cpython.memory import Memory
from unspool.diagnosis.cpython.objects import Objects
from unspool.diagnosis.cpython.placing import NamedChain, NativeFrames, named
from unspool.diagnosis.cpython.states import Chain, State, StateReader
from unspool.diagnosis.process import Process
from unspool.sources.running import Running
from unspool.stacks import Stack

_BYTES_COMPARED = 1 << 16  # of a stack, with its copy


class Caught(NamedTuple):
    """A thread's native stack and its chains, as they were at one moment."""

    native: NativeFrames
    chains: list[NamedChain]


class RunningThreads:
    def __init__(self, process: Process, running: Running, layout: Layout, runtime: int) -> None:
        self._process, self._running = process, running
        self._layout, self._runtime = layout, runtime
        self._objects = Objects(Memory(process.arch, process.read), layout)
        self._states: dict[int | None, list[State]] = {}  # by tid; None for no thread's
        self._list_states(self._reader(self._now()))

    def _now(self) -> Memory:
        return Memory(self._process.arch, self._running.memory())

    def _reader(self, memory: Memory) -> StateReader:
        return StateReader(memory, self._layout, self._runtime)

    def _list_states(self, reader: StateReader) -> None:
        self._states = {}
        for state in reader.states().found:
            tid = self._process.tids_by_inner.get(state.tid or 0)
            self._states.setdefault(tid, []).append(state)

    def has_state(self, tid: int) -> bool:
        return tid in self._states

    def stopped_again(self, stack: Stack, native: Callable[[Stack], NativeFrames]) -> Caught | None:
        """Copies its stack anew, and reads its chains before it goes on. None if it cannot."""
        tid, own, strays = stack.tid or 0, list[NamedChain](), list[NamedChain]()

        def read() -> None:
            memory = self._now()
            reader, objects = self._reader(memory), Objects(memory, self._layout)

            def chains(key: int | None) -> list[NamedChain]:
                states = filter(reader.is_current, self._states.get(key, ()))
                return [named(reader.chain(state), objects) for state in states]

            own[:] = chains(tid)
            if not any(chain.evaluations for chain in own):
                self._list_states(reader)  # a thread of C gets a new state for each callback
                own[:] = chains(tid)
            strays[:] = chains(None)

        if not (thread := self._process.target.stop_again(tid, read)):
            return None
        newer = self._process.space.stack_of(thread)
        if _functions(newer) == _functions(stack):  # so it still waits for what it did
            newer = replace(stack, end=newer.end, frames=newer.frames, snapshot=newer.snapshot)
        frames = native(newer)
        own += (chain for chain in strays if _is_anchored(chain, frames))
        return Caught(frames, own)

    def if_unmoved(self, native: NativeFrames) -> list[NamedChain]:
        """For a thread that cannot be stopped: its chains, if it is still where it was, or none."""

        def read(states: list[State]) -> dict[State, Chain]:
            reader = self._reader(self._now())
            return {state: reader.chain(state) for state in states}

        if native.is_in_interpreter:  # and not in a system call, or a long call of a library
            return []
        own = self._states.get(native.stack.tid, [])
        first = read([*own, *self._states.get(None, ())])
        chains = {s: chain for s, chain in first.items() if s in own or _is_anchored(chain, native)}
        anchors = [e.anchor for chain in chains.values() for e in chain.evaluations if e.anchor]
        # An anchor beyond the walk's end is no sign of a move, but one between its frames is.
        if any(anchor < native.reach and not native.span_at(anchor) for anchor in anchors):
            return []
        if not anchors or self._has_moved(native, min(anchors)) or read(list(chains)) != chains:
            return []
        return [named(chain, self._objects) for chain in chains.values()]

    def _has_moved(self, native: NativeFrames, anchor: int) -> bool:
        """Whether the innermost evaluation's variables, or a return address inside it, changed.

        The other words there may: a wait for the GIL renews its deadline every few milliseconds.
        """
        arch, snapshot = self._process.arch, native.stack.snapshot
        if not snapshot or not (sp := snapshot.registers.get(arch.abi.stack_pointer)):
            return True
        now = self._running.memory()

        def changed_words(start: int, end: int) -> set[int]:
            size = min(max(end - start, 0), _BYTES_COMPARED)
            old, new = (arch.words(read(start, size)) for read in (snapshot.memory, now))
            return {was for was, value in zip_longest(old, new, fillvalue=-1) if was != value}

        if (span := native.span_at(anchor)) and changed_words(span.start, span.end):
            return True
        returns = {frame.address for frame in native.stack.frames}
        return any(word & ~1 in returns for word in changed_words(sp, anchor))


def _functions(stack: Stack) -> list[tuple[str | None, int | None]]:
    return [(frame.module, frame.function_address) for frame in stack.frames]


def _is_anchored(chain: Chain | NamedChain, native: NativeFrames) -> bool:
    return any(native.span_at(each.anchor) for each in chain.evaluations)
