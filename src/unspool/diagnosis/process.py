"""A stopped program as the readers of its data see it: memory, regions, files and threads."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from unspool import limits
from unspool.arch.instruction import Instruction
from unspool.frames import Frame
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import VDSO
from unspool.modules.module import Module
from unspool.sources.images import bias_of
from unspool.sources.memory import PAGE
from unspool.sources.target import Region
from unspool.threads.space import Space
from unspool.walk import mappings
from unspool.walk.site import Site

if TYPE_CHECKING:
    from unspool.diagnosis.relocated import Relocated

_START = attrgetter("start")
_LONGEST_INSTRUCTION = 16


class Image(NamedTuple):
    """A file that we have, and where it is loaded."""

    module: Module
    binary: AnalysedBinary
    bias: int  # what to add to the file's own addresses

    def address_of(self, variable: str) -> int | None:
        found = self.binary.variables.named(variable)
        return self.bias + found.address if found else None

    def holds(self, address: int) -> bool:
        loads = self.binary.elf.loads
        return any(0 <= address - self.bias - load.address < load.memory_size for load in loads)


class Activation(NamedTuple):
    """A real frame. Unless it was interrupted, its scratch registers may be those of a callee."""

    site: Site | None
    frames: tuple[Frame, ...]  # its tail-call and inline frames, and then itself
    registers: Mapping[str, int]
    sp: int | None

    @property
    def frame(self) -> Frame:
        return self.frames[-1]


class Process:
    """Any address may be asked for. What cannot be read is short, or None."""

    def __init__(self, space: Space) -> None:
        self.space, self.target, self.arch = space, space.target, space.target.arch

    def held(self, address: int, size: int) -> bytes:
        """From the target's memory alone."""
        if address < 0 or address + size > self.arch.address_mask:
            return b""
        return self.target.memory(address, size)

    def read(self, address: int, size: int) -> bytes:
        """Also the code and constants that a core leaves out, from their files."""
        data = self.held(address, size)
        if len(data) < size and (image := self.image_at(end := address + len(data))):
            segment = image.binary.segment_at(end - image.bias)
            if segment and not segment.writable:
                data += image.binary.read(end - image.bias, size - len(data))
        return data

    def number(self, address: int, size: int, signed: bool = False) -> int | None:
        data = self.read(address, size)
        return int.from_bytes(data, self.arch.order, signed=signed) if len(data) == size else None

    def word(self, address: int) -> int | None:
        return self.number(address, self.arch.word)

    def constant(self, address: int) -> int | None:
        """A word that only the loader writes, as in a vtable. A small core leaves those out."""
        value = self.word(address)
        return self._relocated.word(address) if value is None else value

    def current(self, address: int) -> int | None:
        """A constant or a variable. Of a variable, the file has only the first value."""
        if (value := self.word(address)) is not None or self._relocated.is_variable(address):
            return value
        return self._relocated.word(address)

    @cached_property
    def _relocated(self) -> "Relocated":
        from unspool.diagnosis.relocated import Relocated

        return Relocated(
            self.image_at, lambda: filter(None, map(self.image_of, self._code_of_files))
        )

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return self.arch.words(self.read(address, count * self.arch.word))

    def string(self, address: int, most: int) -> bytes:
        """Up to its NUL, and at most `most` bytes."""
        return self.read(address, most).partition(b"\0")[0]

    def text(self, address: int, length: int | None = None) -> str | None:
        """A message of this length, or else up to its NUL. A long one is cut, and ends in "..."."""
        most = limits.MESSAGE.most
        if length is None:
            data = self.string(address, most + 1)
        elif len(data := self.read(address, min(length, most + 1))) < min(length, most):
            return None
        return data[:most].decode(errors="backslashreplace") + "..." * (len(data) > most) or None

    @cached_property
    def regions(self) -> Sequence[Region]:
        """By address. Empty if the source does not tell, as a gdb stub does not."""
        joined: list[Region] = []
        for region in sorted(self.target.regions()):  # a small core cuts them where its bytes begin
            last = joined[-1] if joined else None
            if last and last.end == region.start and region.start % PAGE:
                joined[-1] = last._replace(end=region.end)
            else:
                joined.append(region)
        return joined

    def regions_around(self, address: int) -> Sequence[Region]:
        """A run of them from which none is missing. Empty if we have none that reaches this far.

        unspool.h lists the mappings of code, those beside a fault, and the pieces that it keeps.
        """
        if (listed := self.target.listed) is None:
            return self.regions
        known = next((each for each in listed if address in each), range(0))
        return [region for region in self.regions if region.start in known]

    def region_at(self, address: int) -> Region | None:
        index = bisect_right(self.regions, address, key=_START)
        return self.regions[index - 1] if index and address < self.regions[index - 1].end else None

    def may_be_heap(self, address: int, frames: Sequence[Activation]) -> bool:
        """Whether it can be in writable memory other than the stack of these frames."""
        if (frames[0].sp or 0) - PAGE <= address <= (frames[-1].sp or 0):
            return False
        region = self.region_at(address)
        return region.writable if region else not self.regions and address >= PAGE

    def image_of(self, code: mappings.Mapping) -> Image | None:
        """Looks for the file, if no frame has made us do so yet."""
        module = self.space.module_of(code)
        if not (binary := module.binary):
            return None
        size = code.end - code.start
        offset = module.offset_of(code.start, code.offset, size)
        bias = bias_of(binary.elf, code.start, offset, size)
        return None if bias is None else Image(module, binary, bias)

    def image_at(self, address: int) -> Image | None:
        """Of code or data. A file's data follows its code, and its constants may come before."""
        code = self._code_of_files
        index, region = bisect_right(code, address, key=_START), self.region_at(address)
        near = code[max(index - 2, 0) : index][::-1] + code[index : index + 1]
        if region and self.target.images:  # files have their names, so no other need be opened
            path = region.name if region.name.startswith("/") else near[0].path if near else ""
            near = [each for each in near if each.path.startswith(path)]
        near = [each for each in near if each.path != VDSO or each.start <= address < each.end]
        images = map(self.image_of, near)
        return next((image for image in images if image and image.holds(address)), None)

    @cached_property
    def _code_of_files(self) -> list[mappings.Mapping]:
        return [each for each in self.space.addresses.mappings if each.path != "//anon"]

    @cached_property
    def tids_by_inner(self) -> dict[int, int]:
        """Ours, by those that the threads know."""
        target = self.target
        return {target.inner_tid(t.tid) or t.tid: t.tid for t in target.threads if t.tid}

    def activations(self, registers: Mapping[str, int], depth: int) -> Iterator[Activation]:
        """The innermost real frames of the thread that has these registers."""
        walk, unwinder = self.space.walk(registers, depth, keep=True), self.space.unwinder
        names = self.arch.isa.registers
        for step, known in zip(walk.steps, walk.registers, strict=True):
            by_name = {names[slot]: value for slot, value in known.items()}
            sp = known.get(self.arch.sp)
            yield Activation(unwinder.site(step), unwinder.frames_of[step], by_name, sp)

    def words_of(self, frames: Sequence[Activation]) -> Iterator[int]:
        """All that these frames hold, innermost first: registers, and words on the stack.

        The last frame only shows where the one before it ends.
        """
        for frame, caller in pairwise(frames):
            yield from frame.registers.values()
            if frame.sp and caller.sp and caller.sp > frame.sp:
                yield from self.arch.words(self.held(frame.sp, min(caller.sp - frame.sp, PAGE)))

    def follows_system_call(self, pc: int) -> bool | None:
        """Whether the instruction before it is one. None if we lack the code."""
        before = self.read(pc - 4, 4)
        pattern = b"(?:%b)\\Z" % self.arch.platform.system_calls.instruction
        return bool(re.search(pattern, before)) if before else None

    def may_be_in_system_call(self, pc: int) -> bool:
        """The kernel moves the pc back to a call that it will restart."""
        is_at_one = re.match(self.arch.platform.system_calls.instruction, self.read(pc, 4))
        return bool(is_at_one) or self.follows_system_call(pc) is not False

    def code_at(self, address: int) -> bytes:
        """Enough for any instruction. Empty if we lack it."""
        return self.read(address, _LONGEST_INSTRUCTION)

    def instruction_at(self, pointer: int) -> Instruction | None:
        """By a code pointer at run time."""
        code = self.code_at(pointer & self.arch.code_mask)
        decoder = self.arch.isa.decoder(self.arch)
        return decoder.instruction(self.arch, code, pointer) if code else None
