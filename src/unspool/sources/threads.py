"""Unwinds the threads of stopped programs. All of them share what is learned of a binary."""

import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from unspool.binary.image import Binary
from unspool.binary.locate import VDSO, Locator, NotFound
from unspool.binary.module import Jit, Module, is_file, is_generated, is_jitdump
from unspool.code.store import can_read_code
from unspool.frames import End, Frame
from unspool.memo import Memo
from unspool.rules.candidates import DEFAULT_METHODS, Methods
from unspool.sources.jit.code import NEVER, JitCode
from unspool.sources.jit.finding import Finder
from unspool.sources.target import Target, image_at
from unspool.stacks import Stack
from unspool.walk import mappings
from unspool.walk.naming import Namer
from unspool.walk.site import Site
from unspool.walk.snapshot import Read, Snapshot
from unspool.walk.space import AddressSpace
from unspool.walk.walker import Walker

if TYPE_CHECKING:
    from unspool.code.listing import Line

log = logging.getLogger(__name__)

_LISTED = 8, 4  # instructions before and after a fault
MAX_DEPTH = 1 << 20  # frames: those of an overflowed stack of 16 MB
_ALL_ONES = (1 << 64) - 1


class Walk(NamedTuple):
    steps: list[int]
    end: End
    registers: list[dict[int, int]]  # by slot, for each step, if they were asked for


class Unwinder:
    def __init__(
        self, locator: Locator, methods: Methods = DEFAULT_METHODS, lines: bool = True
    ) -> None:
        self.locator, self.walker = locator, Walker(methods, MAX_DEPTH)
        self.frames_of = Memo[int, tuple[Frame, ...]](Namer(self.walker, None, lines).frames)
        self._modules: dict[tuple[object, ...], Module] = {}
        self._reported: set[str] = set()

    def warn_once(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            log.warning("%s", problem)

    def site(self, step: int) -> Site | None:
        return self.walker.step(step).site

    def module(self, target: Target, jit: JitCode | None, mapping: mappings.Mapping) -> Module:
        path, build_id, arch = mapping.path, mapping.build_id, target.arch
        locator = target.locator or self.locator
        if problem := target.problems.get(path):
            return Module(path, build_id, arch, locator).given(None, problem)
        if not is_file(path):
            module = Module(path, None, arch, locator, memory=_while_it_lives(target))
            if jit and is_generated(path):
                module.jit = Jit(partial(jit.function_at, NEVER), _while_it_lives(target))
            return module
        if path == VDSO and (vdso := _vdso(target, mapping)):
            key = path, vdso.elf.identity
            return self._modules.setdefault(key, Module(path, None, arch, locator).given(vdso))
        files = tuple(target.files.get(path, ()))
        module = Module(path, build_id, arch, locator, files)
        return self._modules.setdefault((path, build_id, arch, files, locator), module)


def _while_it_lives(target: Target) -> Read:
    """The walker keeps its modules for good, and must not keep every dump open through them."""
    weak = weakref.ref(target)
    return lambda address, size: alive.memory(address, size) if (alive := weak()) else b""


def _jit(target: Target, locator: Locator) -> JitCode | None:
    if not target.origin or not target.pid:
        return None
    code = JitCode(Finder(target.pid, target.origin, locator), locator)
    for mapping in target.mappings:
        if is_jitdump(mapping.path):
            code.add_dump(mapping.path)
    return code


def _vdso(target: Target, mapping: mappings.Mapping) -> Binary | None:
    data = target.memory(mapping.start, mapping.end - mapping.start)
    elf = image_at(lambda at, size: data[at : at + size], 0, len(data))
    whole = elf and elf.loads and elf.loads[0].file_size <= len(data)
    return Binary(elf, elf.arch or target.arch) if elf and whole else None


class Space:
    """One target's mappings and memory, ready to be walked from any registers."""

    def __init__(self, unwinder: Unwinder, target: Target) -> None:
        self.unwinder, self.target = unwinder, target
        self.jit = _jit(target, target.locator or unwinder.locator)
        module_of = partial(unwinder.module, target, self.jit)
        self._modules = modules = Memo[mappings.Mapping, Module](module_of)
        ordered: list[mappings.Mapping] = []
        for mapping in target.mappings:
            if 0 <= mapping.start < mapping.end <= _ALL_ONES:
                if not is_file(mapping.path):  # its bytes are read by address
                    mapping = mapping._replace(offset=mapping.start)
                under, pieces = mappings.overlaid(ordered, mapping, executable=True)
                ordered[under] = pieces
        self.addresses = AddressSpace(target.arch, tuple(ordered), lambda each, _: modules[each])

    def stacks(self, count: int | None = None) -> Iterator[Stack]:
        """Warns of each file that a frame lies in, or that the source needed, and that we lack."""
        target, frames_of = self.target, self.unwinder.frames_of.__getitem__
        for problem in target.problems.values():
            self.unwinder.warn_once(str(problem))
        for tid, registers, comm, signal in target.threads[:count]:
            steps, end, _ = self.walk(registers)
            for site in map(self.unwinder.site, dict.fromkeys(steps)):
                if site and site.module and site.module.problem:
                    self.unwinder.warn_once(str(site.module.problem))
            state = target.arch.name, registers, target.memory, self.addresses.mappings
            yield Stack(
                pid=target.pid,
                tid=tid,
                comm=comm,
                source=target.source,
                signal=signal,
                end=end,
                frames=tuple(chain.from_iterable(map(frames_of, steps))),
                snapshot=Snapshot(*state, _space=self),
            )

    @property
    def problems(self) -> Sequence[NotFound]:
        """With every file that a walk has looked at, and with those that the source lacked."""
        found = (module.problem for module in self._modules.values())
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
            return Walk([], End.NO_STACK, [])
        walker, memory = self.unwinder.walker, self.target.memory
        return Walk(
            *walker.walk_thread(self.addresses, slots, memory, self.target.partial, depth, keep)
        )


def code_at_fault(stack: Stack) -> "tuple[Frame, list[Line]] | None":
    """The innermost frame that has any code, and the code around it."""
    from unspool.code.listing import listing

    if stack.snapshot and can_read_code():
        space: Space = stack.snapshot._space
        for step in space.walk(stack.snapshot.registers, depth=3).steps:
            if (site := space.unwinder.site(step)) and site.binary and site.place:
                return space.unwinder.frames_of[step][-1], listing(
                    site.binary, site.place, *_LISTED
                )
    return None
