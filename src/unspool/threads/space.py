"""Unwinds the threads of one stopped program."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from unspool.frames import End, Frame
from unspool.memo import Memo
from unspool.modules.locate import VDSO, Locator, NotFound
from unspool.modules.module import Module, is_jitdump
from unspool.sources.jit.code import JitCode
from unspool.sources.jit.finding import Finder
from unspool.sources.target import Target, Thread
from unspool.stacks import Stack
from unspool.threads.unwinder import MAX_DEPTH, Unwinder
from unspool.walk import mappings
from unspool.walk.snapshot import Snapshot
from unspool.walk.space import AddressSpace

if TYPE_CHECKING:
    from unspool.analysis.listing import Line

_LISTED = 8, 4  # instructions before and after a fault
_ALL_ONES = (1 << 64) - 1


class Walk(NamedTuple):
    steps: list[int]
    end: End
    registers: list[dict[int, int]]  # by slot, for each step, if they were asked for
    stack_pointers: list[int]  # for each step


def _jit(target: Target, locator: Locator) -> JitCode | None:
    if not target.origin or not target.pid:
        return None
    code = JitCode(Finder(target.pid, target.origin, locator), locator)
    for mapping in target.mappings:
        if is_jitdump(mapping.path):
            code.add_dump(mapping.path)
    return code


class Space:
    """One target's mappings and memory, ready to be walked from any registers."""

    def __init__(self, unwinder: Unwinder, target: Target) -> None:
        self.unwinder, self.target = unwinder, target
        self.jit = _jit(target, target.locator or unwinder.locator)
        module_of = partial(unwinder.module, target, self.jit)
        self._modules = modules = Memo[mappings.Mapping, Module](module_of)
        self.module_of = modules.__getitem__  # for one of `addresses.mappings`
        self._lacked = set[Module]()  # those that a frame needed
        ordered: list[mappings.Mapping] = []
        for mapping in target.mappings:
            if 0 <= mapping.start < mapping.end <= _ALL_ONES:
                under, pieces = mappings.overlaid(ordered, mapping, executable=True)
                ordered[under] = pieces
        self.addresses = AddressSpace(target.arch, tuple(ordered), lambda each, _: modules[each])

    def stacks(self, count: int | None = None) -> Iterator[Stack]:
        """Warns of each file that a frame lies in, or that the source needed, and that we lack."""
        for problem in self.target.problems.values():
            self.unwinder.warn_once(str(problem))
        yield from map(self.stack_of, islice(self.target.threads, count))

    def stack_of(self, thread: Thread) -> Stack:
        target, frames_of = self.target, self.unwinder.frames_of.__getitem__
        walk = self.walk(registers := thread.registers)
        for step in map(self.unwinder.walker.step, dict.fromkeys(walk.steps)):
            # A signal's frame is whole without the bytes of its trampoline.
            if (module := step.site and step.site.module) and not step.trampoline:
                self._warn_of(module)
        state = target.arch.name, registers, target.memory, self.addresses.mappings
        return Stack(
            pid=target.pid,
            tid=thread.tid,
            comm=thread.comm,
            source=target.source,
            command=target.command,
            signal=thread.signal,
            end=walk.end,
            frames=tuple(chain.from_iterable(map(frames_of, walk.steps))),
            snapshot=Snapshot(*state, _space=self, _walk=walk),
        )

    def program(self) -> tuple[str, str | None] | None:
        """Its path and its build-id, which is the file's where the target does not hold one."""
        for mapping in self.addresses.mappings:
            if mapping.path == self.target.program:
                return mapping.path, self.module_of(mapping).build_id
        return None

    def _warn_of(self, module: Module) -> None:
        if module.problem and not module.symbol_file:
            self._lacked.add(module)
            self.unwinder.warn_once(str(module.problem))

    @property
    def problems(self) -> Sequence[NotFound]:
        """With every file that a walk has looked at, and with those that the source lacked."""
        found = (m.problem for m in self._modules.values() if m.path != VDSO or m in self._lacked)
        return [*self.target.problems.values(), *filter(None, found)]

    def walk(
        self, registers: Mapping[str, int], depth: int = MAX_DEPTH, keep: bool = False
    ) -> Walk:
        arch = self.target.arch
        slots = {
            slot: value & arch.address_mask
            for name, value in registers.items()
            if (slot := arch.slot_named(name)) is not None
        }
        if arch.pc not in slots or arch.sp not in slots:
            return Walk([], End.NO_STACK, [], [])
        walker, memory = self.unwinder.walker, self.target.memory
        found = walker.walk_thread(self.addresses, slots, memory, self.target.partial, depth, keep)
        return Walk(*found, walker.stack_pointers())


def code_at_fault(stack: Stack) -> "tuple[Frame, list[Line]] | None":
    """The innermost frame that has any code, and the code around it."""
    from unspool.analysis.listing import listing

    if stack.snapshot:
        space: Space = stack.snapshot._space
        for step in space.walk(stack.snapshot.registers, depth=3).steps:
            if (site := space.unwinder.site(step)) and site.binary and site.place:
                return space.unwinder.frames_of[step][-1], listing(
                    site.binary.analysis, site.binary.names.of_destination, site.place, *_LISTED
                )
    return None
