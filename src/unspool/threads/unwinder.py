"""What the stopped programs of one run share: the walker, their modules, and frames."""

import logging
import weakref
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

from unspool.binary.elf import ElfFile
from unspool.binary.jit import Jit
from unspool.frames import Frame
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.embedded import Copies
from unspool.modules.locate import VDSO, Locator, NotFound
from unspool.modules.module import Inner, Module, is_file, is_generated, is_memfd
from unspool.sources.builds import difference
from unspool.sources.images import bias_of, rebuilt
from unspool.sources.jit.code import NEVER, JitCode
from unspool.sources.target import Loaded, Target, image_at
from unspool.sources.unwinding import Unwinding
from unspool.walk import mappings
from unspool.walk.naming import Namer
from unspool.walk.site import Site
from unspool.walk.snapshot import Read
from unspool.walk.walker import Walker

log = logging.getLogger(__name__)

MAX_DEPTH = 1 << 20  # frames: those of an overflowed stack of 16 MB
_MOST_KEPT = 2000  # steps and modules
_LEAST_TARGETS = 32  # which share the cost of meeting each site again


class Unwinder:
    def __init__(self, unwinding: Unwinding, reported: set[str] | None = None) -> None:
        """`reported` are the problems that the user has been warned of."""
        self.unwinding, self.locator = unwinding, unwinding.locator
        self.walker = Walker(unwinding.methods, MAX_DEPTH)
        namer = Namer(self.walker, None, unwinding.lines, unwinding.tail_calls)
        self.frames_of = Memo[int, tuple[Frame, ...]](namer.frames)
        self._modules: dict[tuple[object, ...], Module] = {}
        self._reported = set[str]() if reported is None else reported
        self._copies, self._targets = Copies(), 0

    def for_next_target(self) -> "Unwinder":
        """This one, or now and then a fresh one.

        Each process has addresses of its own, so its frames are of no use to the next, and pile up.
        """
        self._targets += 1
        if self._targets <= _LEAST_TARGETS:
            return self
        if self.locator.has_many_open:
            self.locator.close_binaries()
        elif len(self.frames_of) + len(self._modules) <= _MOST_KEPT:
            return self
        return self.fresh(self.locator.for_one_input())

    def fresh(self, locator: Locator) -> "Unwinder":
        """What is known of the binaries stays, as it is the locator's."""
        return Unwinder(replace(self.unwinding, locator=locator), self._reported)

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
        if found.problem and image and not image.header.unsupported:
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


def _vdso(target: Target, mapping: mappings.Mapping) -> AnalysedBinary | None:
    data = target.memory(mapping.start, mapping.end - mapping.start)
    elf = image_at(lambda at, size: data[at : at + size], 0, len(data))
    whole = elf and elf.loads and elf.loads[0].file_size <= len(data)
    return AnalysedBinary(elf, elf.arch or target.arch) if elf and whole else None
