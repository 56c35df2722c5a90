"""Finds a process's files from its auxiliary vector and the loader's list, with no mappings."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from unspool.arch import Arch
from unspool.arch.debugging import debugging_on
from unspool.binary.dynamic import Tag, dynamic_tags
from unspool.binary.elf import PT_DYNAMIC, PT_INTERP, ElfFile, Segment
from unspool.binary.image import Binary
from unspool.modules.locate import VDSO, Locator, NotFound, Unsupported
from unspool.modules.unsupported import refuse_variant
from unspool.sources.builds import difference
from unspool.sources.images import segment_mapping
from unspool.sources.maps import path_at
from unspool.sources.memory import PAGE
from unspool.sources.target import Target, image_at
from unspool.walk.mappings import Mapping

AT_PHDR, AT_PHNUM, AT_BASE, AT_ENTRY, AT_RANDOM, AT_EXECFN, AT_SYSINFO_EHDR = 3, 5, 7, 9, 25, 31, 33
_LONGEST_PATH, _MOST_FILES, _LARGEST_VDSO = 4096, 10_000, 1 << 17


def auxiliary_vector(data: bytes, arch: Arch) -> dict[int, int]:
    words = arch.words(data)
    return dict(zip(words[::2], words[1::2], strict=False))


def code_mappings(elf: ElfFile, bias: int, path: str, build_id: str | None) -> list[Mapping]:
    return [segment_mapping(s, bias, path, build_id) for s in elf.loads if s.executable]


def vdso_mappings(target: Target, auxv: dict[int, int]) -> list[Mapping]:
    """QEMU leaves the vDSO's bytes out of a core, but not its segment."""
    start = auxv.get(AT_SYSINFO_EHDR)
    image = image_at(target.memory, start, _LARGEST_VDSO) if start else None
    if not start or not image or not image.loads:
        return [Mapping(m.start, m.end, 0, VDSO) for m in target.mappings if m.start == start][:1]
    size = min(image.loads[0].file_size, _LARGEST_VDSO)
    return [Mapping(start, start + (size + PAGE - 1 & -PAGE), 0, VDSO)]


def refuse_by_header(target: Target, auxv: dict[int, int]) -> None:
    """If the program's is in memory, and is that of a variant that we lack."""
    header = image_at(target.memory, auxv.get(AT_PHDR, 0) & -PAGE, PAGE)
    refuse_variant(target.source, header.unsupported if header else None)


class Loader:
    """Adds what it finds to the target's mappings, and what it cannot find to its problems."""

    def __init__(self, target: Target, auxv: dict[int, int], locator: Locator) -> None:
        self._target, self._auxv, self._locator = target, auxv, locator
        self._arch, self._read = target.arch, target.memory
        target.shows_builds = True

    def add_files(self, exe: Path | None, name: str | None = None) -> None:
        """`name` is the program's path on the target, if something better than its stack says."""
        self._target.mappings += vdso_mappings(self._target, self._auxv)
        name = name or self._string(self._auxv.get(AT_EXECFN, 0)) or "the program"
        path = self._target.program = str(PurePosixPath("/", name))
        if exe:
            self._target.files[path] = [exe]
        refuse_by_header(self._target, self._auxv)
        program = self._add(path, None, self._auxv.get(AT_PHDR, 0) & -PAGE, None)
        if not program:
            return
        bias = self._program_bias(program.elf)
        libraries = dict(self._libraries(program, bias))
        if (segment := program.elf.segment(PT_INTERP)) and (base := self._auxv.get(AT_BASE)):
            # Its name lies in the program's text, and early on it is in no list.
            dynamic = libraries.get(base, ("", None))[1]
            libraries[base] = path_at(program.read(segment.address, segment.file_size)), dynamic
        for base, (library, dynamic) in libraries.items():
            if "/" in library:
                self._add(str(PurePosixPath("/", library)), base, base, dynamic)

    def _program_bias(self, elf: ElfFile) -> int:
        return self._auxv.get(AT_ENTRY, 0) - elf.entry

    def _add(self, path: str, bias: int | None, header: int, dynamic: int | None) -> Binary | None:
        target, image = self._target, image_at(self._read, header, PAGE)
        build_id = image.build_id if image else None
        files = target.files.get(path, ())

        def differs(elf: ElfFile) -> str | None:
            if not self._is_laid_out_alike(elf, bias, dynamic):
                return "is laid out otherwise"
            loaded_at = self._program_bias(elf) if bias is None else bias
            return None if build_id else difference(elf, loaded_at, self._read, elf.path in files)

        try:
            binary = self._locator.find(path, build_id, self._arch, files, differs)
        except NotFound as problem:
            if bias is None and isinstance(problem, Unsupported):
                refuse_variant(target.source, problem.variant)
            advice = "; or name the program with --exe" if bias is None else ""
            target.problems[path] = NotFound(f"{problem}{advice}", problem.mismatch)
            end = dynamic or max(self._auxv.get(AT_ENTRY, 0), header) + 1
            anonymous = [m for m in target.mappings if header < m.end and m.start < end]
            ranges = [(m.start, m.end) for m in anonymous] or [(header, end)]
            target.mappings += [Mapping(*each, 0, path, build_id) for each in ranges]
            return None
        bias = self._program_bias(binary.elf) if bias is None else bias
        target.mappings += code_mappings(binary.elf, bias, path, build_id)
        return binary

    def _is_laid_out_alike(self, elf: ElfFile, bias: int | None, dynamic: int | None) -> bool:
        """By what the auxiliary vector says of the program, and the loader's list of a library."""
        if bias is None:
            counts = None, len(elf.segments)
            return not self._program_bias(elf) % PAGE and self._auxv.get(AT_PHNUM) in counts
        segment = elf.segment(PT_DYNAMIC)
        return not segment or not dynamic or bias + segment.address == dynamic

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        size = count * self._arch.word
        return self._arch.words(self._read(address, size).ljust(size, b"\0"))

    def _string(self, address: int) -> str:
        data = b""
        while address and 0 not in data and len(data) < _LONGEST_PATH:
            if not (more := self._read(address + len(data), 64)):
                break
            data += more
        return path_at(data)

    def _debug(self, program: Binary, dynamic: Segment, bias: int) -> int | None:
        """The address of `r_debug`. A read-only dynamic segment only says where that is kept."""
        start, size = dynamic.address, min(dynamic.memory_size, PAGE)
        if debug := dynamic_tags(program.elf, self._read(bias + start, size)).get(Tag.DEBUG):
            return debug
        entries = list(program.elf.rows("LL", program.read(start, size)))
        for wanted in debugging_on(self._arch).debug_tags:
            for index, (tag, value) in enumerate(entries):
                if tag == wanted.tag:
                    origin = start + 2 * self._arch.word * index if wanted.is_relative else 0
                    if debug := self._words(bias + origin + value & self._arch.address_mask, 1)[0]:
                        return debug
        return None

    def _libraries(
        self, program: Binary, bias: int
    ) -> Iterator[tuple[int, tuple[str, int | None]]]:
        """The bias, name and dynamic section of each entry of the link map."""
        if not (segment := program.elf.segment(PT_DYNAMIC)):
            return
        debug = self._debug(program, segment, bias)
        link, seen = debug and self._words(debug, 2)[1], set[int]()
        while link and link not in seen and len(seen) < _MOST_FILES:
            seen.add(link)
            base, name, dynamic, link = self._words(link, 4)
            if dynamic != bias + segment.address:
                yield base, (self._string(name), dynamic)
