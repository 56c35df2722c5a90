"""Unwinds the threads of stopped programs. All of them share what is learned of a binary."""

import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.binary.elf import ElfFile
from unspool.binary.jit import Jit
from unspool.frames import End, Frame
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.embedded import Copies
from unspool.modules.locate import VDSO, Locator, NotFound
from unspool.modules.module import Inner, Module, is_file, is_generated, is_jitdump, is_memfd
from unspool.rules.candidates import DEFAULT_METHODS, Methods
from unspool.sources.builds import difference
from unspool.sources.images import bias_of, rebuilt
from unspool.sources.jit.code import NEVER, JitCode
from unspool.sources.jit.finding import Finder
from unspool.sources.target import Loaded, Target, Thread, image_at
from unspool.stacks import Stack
from unspool.walk import mappings
from unspool.walk.naming import Namer
from unspool.walk.site import Site
from unspool.walk.snapshot import Read, Snapshot
from unspool.walk.space import AddressSpace
from unspool.walk.walker import Walker

if TYPE_CHECKING:
    from unspool.analysis.listing import Line

log = logging.getLogger(__name__)

_LISTED = 8, 4  # instructions before and after a fault
MAX_DEPTH = 1 << 20  # frames: those of an overflowed stack of 16 MB
_ALL_ONES = (1 << 64) - 1


class Walk(NamedTuple):
    steps: list[int]
    end: End
    registers: list[dict[int, int]]  # by slot, for each step, if they were asked for
    stack_pointers: list[int]  # for each step


class Unwinder:
    def __init__(
        self,
        locator: Locator,
        methods: Methods = DEFAULT_METHODS,
        lines: bool = True,
        tail_calls: bool = True,
    ) -> None:
        self.locator, self.walker = locator, Walker(methods, MAX_DEPTH)
        namer = Namer(self.walker, None, lines, tail_calls)
        self.frames_of = Memo[int, tuple[Frame, ...]](namer.frames)
        self._modules: dict[tuple[object, ...], Module] = {}
        self._reported: set[str] = set()
        self._copies = Copies()

    def without_lines(self) -> Self:
        """One that also finds no tail calls, and shares all else with this."""
        brief = copy(self)
        brief.frames_of = Memo(Namer(self.walker, None, lines=False, tail_calls=False).frames)
        return brief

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
        if not _has_image(target, mapping):
            module = Module(path, None, arch, locator, memory=_while_it_lives(target))
            if jit and is_generated(path):
                module.jit = Jit(partial(jit.function_at, NEVER), _while_it_lives(target))
            return module
        if path == VDSO and (vdso := _vdso(target, mapping)):
            module = Module(path, None, arch, locator).given(vdso)
            return self._modules.setdefault((path, vdso.elf.identity), module)
        found = self._find(target, locator, mapping)
        shift = None if found.binary else _shift(target, mapping)
        key = found.path, found.build_id, arch, found.binary, str(found.problem), locator, shift
        if key not in self._modules:  # a new one, since the first would keep its dump open
            module = Module(found.path, found.build_id, arch, locator)
            module.shift = shift
            self._modules[key] = module.given(found.binary, found.problem)
        return self._modules[key]

    def _find(self, target: Target, locator: Locator, mapping: mappings.Mapping) -> Module:
        """In the mapped file, in an image inside that, or else in the target's memory."""
        image, size = target.images.get(mapping.start), mapping.end - mapping.start
        given = [*(image.links if image else ()), *target.files.get(mapping.path, ())]

        def module(path: str, files: list[Path]) -> Module:
            is_as_mapped = path == mapping.path  # else the build-id and header are its container's
            build_id = mapping.build_id if is_as_mapped else None

            def differs(elf: ElfFile) -> str | None:
                if build_id or not target.shows_builds or (image and elf.path in image.links):
                    return None
                bias = bias_of(elf, mapping.start, mapping.offset - Inner.of(path).offset, size)
                bias = image.bias if image and is_as_mapped else bias
                if bias is None:
                    return None
                return difference(elf, bias, target.memory, named=elf.path in given)

            return Module(path, build_id, target.arch, locator, files, differs=differs)

        container, start = Inner.of(mapping.path)
        found = module(mapping.path, [] if start else given)
        if not found.holds(mapping.offset, size) and mapping.path != VDSO:
            mapped = range(mapping.offset, mapping.offset + size)
            places = chain(given, locator.places(container))
            known = locator.archive.paths if locator.archive else ()
            ended = target.origin.ended_ns(locator) if target.origin else None
            inner = self._copies.inner_module(container, mapped, places, known, module, ended)
            found = inner or found
        if found.problem and image:
            return self._from_memory(target, locator, image, found) or found
        return found

    def _from_memory(
        self, target: Target, locator: Locator, image: Loaded, lacked: Module
    ) -> Module | None:
        """It has the unwind tables and the exported names, and the build-id for a debug file."""
        import hashlib

        data, problem = rebuilt(image, target.memory), lacked.problem
        file = data and self._copies.write(hashlib.sha256(data).digest(), lacked.path, [data], 0)
        if not file or not problem:
            return None
        in_memory = Module(lacked.path, lacked.recorded_build_id, target.arch, locator, [file])
        note = "it is read from memory, where only its exported functions have names"
        return in_memory.given(in_memory.binary, NotFound(f"{problem}; {note}", problem.mismatch))


def _shift(target: Target, mapping: mappings.Mapping) -> int | None:
    """For Module.shift."""
    first = target.load_addresses.get(mapping.start)
    if image := target.images.get(mapping.start):
        first = image.bias + image.header.load_address
    offset = mapping.offset - Inner.of(mapping.path).offset
    return None if first is None else mapping.start - first - offset


def _has_image(target: Target, mapping: mappings.Mapping) -> bool:
    if is_memfd(mapping.path):
        return bool(mapping.build_id or mapping.start in target.images)
    return is_file(mapping.path)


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


def _vdso(target: Target, mapping: mappings.Mapping) -> AnalysedBinary | None:
    data = target.memory(mapping.start, mapping.end - mapping.start)
    elf = image_at(lambda at, size: data[at : at + size], 0, len(data))
    whole = elf and elf.loads and elf.loads[0].file_size <= len(data)
    return AnalysedBinary(elf, elf.arch or target.arch) if elf and whole else None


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
