"""Adds a process's Python frames to each of its threads, and says why if some are missing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from unspool.diagnosis.cpython.layouts import Layout
from unspool.diagnosis.cpython.memory import Memory
from unspool.diagnosis.cpython.objects import Objects
from unspool.diagnosis.cpython.owners import Owners
from unspool.diagnosis.cpython.placing import NamedChain, NativeFrames, named
from unspool.diagnosis.cpython.runtime import Runtime
from unspool.diagnosis.cpython.states import StateReader
from unspool.diagnosis.process import Process
from unspool.frames import End
from unspool.sources.running import Running
from unspool.stacks import Stack

# The reasons that a native walk does not have.
_NOT_FOUND = "not-found"  # a call of the evaluation loop is in no thread state's chain
_RAN_ON = "ran-on"  # the thread has moved since its stack was copied

_STOPS = 3  # for a running thread that is caught halfway through a change to its chain


def with_frames(process: Process, runtime: Runtime, stacks: Iterator[Stack]) -> Iterator[Stack]:
    if not runtime.layout:
        reason = End.BAD_FRAME if process.held(runtime.address, 1) else End.UNREADABLE_MEMORY
        natives = (NativeFrames(process, runtime.module, stack) for stack in stacks)
        return (_joined(native, [], reason) for native in natives)
    if running := process.target.running:
        return _of_running(process, running, runtime, runtime.layout, stacks)
    return _of_stopped(process, runtime, runtime.layout, stacks)


def _of_stopped(
    process: Process, runtime: Runtime, layout: Layout, stacks: Iterator[Stack]
) -> Iterator[Stack]:
    memory = Memory(process.arch, process.read)
    reader, objects = StateReader(memory, layout, runtime.address), Objects(memory, layout)
    states = reader.states()
    chain_of = {state: reader.chain(state) for state in states.found}
    owners = Owners(process, {state: chain.first_anchor for state, chain in chain_of.items()})
    for stack in stacks:
        presumed = owners.presumed(stack.tid)
        chains = [named(chain_of[state], objects) for state in presumed]
        native = NativeFrames(process, runtime.module, stack)
        others = sorted(set(owners.anchored_in(native)).difference(presumed))
        chains += (named(chain_of[state], objects) for state in others)
        yield _joined(native, chains, states.end or _NOT_FOUND)


def _of_running(
    process: Process, running: Running, runtime: Runtime, layout: Layout, stacks: Iterator[Stack]
) -> Iterator[Stack]:
    from unspool.diagnosis.cpython.running import RunningThreads

    threads = RunningThreads(process, running, layout, runtime.address)
    native_of = partial(NativeFrames, process, runtime.module)

    def completed(stack: Stack) -> Stack:
        result = None
        for _ in range(_STOPS):
            if not (caught := threads.stopped_again(stack, native_of)):
                break
            result = _joined(caught.native, caught.chains, _NOT_FOUND)
            if result.python_end in (None, End.TOO_DEEP):
                break
        return result or _joined(native := native_of(stack), threads.if_unmoved(native), _RAN_ON)

    for stack in stacks:
        is_inside = any(frame.module == runtime.module for frame in stack.frames)
        yield (
            completed(stack) if stack.tid and (is_inside or threads.has_state(stack.tid)) else stack
        )


def _joined(native: NativeFrames, chains: list[NamedChain], if_missing: str) -> Stack:
    """`if_missing` is the reason for a stack whose chains are whole, but too few."""
    end: str | None = next((chain.end for chain in chains if chain.end), None)
    is_lost = if_missing != _NOT_FOUND and not chains and native.reach  # needs no names
    inside = native.placed(chains)
    if not end and (is_lost or native.lacks_frames(inside)):
        end = if_missing
    if not chains and not end:
        return native.stack
    return replace(native.stack, frames=native.merged(inside), python_end=end and str(end))
