"""Finds a process's files from its auxiliary vector and the loader's list, with no mappings."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from unspool.arch import Arch
from unspool.binary.elf import PT_DYNAMIC, PT_INTERP, ElfFile, text
from unspool.binary.image import Binary
from unspool.binary.locate import VDSO, Locator, NotFound
from unspool.sources.memory import PAGE
from unspool.sources.target import Target, image_at
from unspool.walk.mappings import Mapping

AT_PHDR, AT_PHNUM, AT_BASE, AT_ENTRY, AT_EXECFN, AT_SYSINFO_EHDR = 3, 5, 7, 9, 31, 33
_DT_DEBUG = 21
_DT_UNMOVED = 10, 12, 13  # STRSZ, INIT and FINI, which no loader rewrites
_LONGEST_PATH, _MOST_FILES, _LARGEST_VDSO = 4096, 10_000, 1 << 17


def tagged_words(data: bytes, arch: Arch) -> dict[int, int]:
    """An auxiliary vector or a dynamic section."""
    words = arch.words(data)
    return dict(zip(words[::2], words[1::2], strict=False))


def code_mappings(elf: ElfFile, bias: int, path: str, build_id: str | None) -> list[Mapping]:
    return [
        Mapping(bias + s.address, bias + s.address + s.memory_size, s.offset, path, build_id)
        for s in elf.loads
        if s.executable
    ]


def vdso_mappings(target: Target, auxv: dict[int, int]) -> list[Mapping]:
    start = auxv.get(AT_SYSINFO_EHDR)
    image = image_at(target.memory, start, _LARGEST_VDSO) if start else None
    if not start or not image or not image.loads:
        return []
    size = min(image.loads[0].file_size, _LARGEST_VDSO)
    return [Mapping(start, start + (size + PAGE - 1 & -PAGE), 0, VDSO)]


class Loader:
    """Adds what it finds to the target's mappings, and what it cannot find to its problems."""

    def __init__(self, target: Target, auxv: dict[int, int], locator: Locator) -> None:
        self._target, self._auxv, self._locator = target, auxv, locator
        self._arch, self._read = target.arch, target.memory

    def add_files(self, exe: Path | None, name: str | None = None) -> None:
        """`name` is the program's path on the target, if something better than its stack says."""
        self._target.mappings += vdso_mappings(self._target, self._auxv)
        name = name or self._string(self._auxv.get(AT_EXECFN, 0)) or "the program"
        path = str(PurePosixPath("/", name))
        if exe:
            self._target.files[path] = [exe]
        header = self._auxv.get(AT_PHDR, 0) & -PAGE
        program = self._add(path, None, header, None)
        if not program:
            return
        bias = self._program_bias(program.elf)
        libraries = dict(self._libraries(program, bias))
        if (segment := program.elf.segment(PT_INTERP)) and (base := self._auxv.get(AT_BASE)):
            # Its name lies in the program's text, and early on it is in no list.
            dynamic = libraries.get(base, ("", None))[1]
            libraries[base] = text(program.read(segment.address, segment.file_size)), dynamic
        for base, (library, dynamic) in libraries.items():
            if "/" in library:
                self._add(str(PurePosixPath("/", library)), base, base, dynamic)

    def _program_bias(self, elf: ElfFile) -> int:
        return self._auxv.get(AT_ENTRY, 0) - elf.entry

    def _add(self, path: str, bias: int | None, header: int, dynamic: int | None) -> Binary | None:
        target, image = self._target, image_at(self._read, header, PAGE)
        build_id = image.build_id if image else None
        try:
            binary = self._locator.find(path, build_id, self._arch, target.files.get(path, ()))
            if not self._is_laid_out_alike(binary, bias, dynamic):
                cause = f"{path} does not match: {binary.elf.name} is laid out otherwise"
                raise NotFound(f"{cause}; give the target's files with --sysroot", mismatch=True)
        except NotFound as problem:
            advice = "; or name the program with --exe" if bias is None else ""
            target.problems[path] = NotFound(f"{problem}{advice}", problem.mismatch)
            end = dynamic or max(self._auxv.get(AT_ENTRY, 0), header) + 1
            anonymous = [m for m in target.mappings if header < m.end and m.start < end]
            ranges = [m[:2] for m in anonymous] or [(header, end)]
            target.mappings += [Mapping(*each, 0, path, build_id) for each in ranges]
            return None
        bias = self._program_bias(binary.elf) if bias is None else bias
        target.mappings += code_mappings(binary.elf, bias, path, build_id)
        return binary

    def _is_laid_out_alike(self, binary: Binary, bias: int | None, dynamic: int | None) -> bool:
        """All that tells one build from another where the target has kept no build-id."""
        elf = binary.elf
        if bias is None:
            bias = self._program_bias(elf)
            if bias % PAGE or self._auxv.get(AT_PHNUM) not in (None, len(elf.segments)):
                return False
        if not (segment := elf.segment(PT_DYNAMIC)):
            return True
        if dynamic and bias + segment.address != dynamic:
            return False
        own = binary.read(segment.address, min(segment.file_size, PAGE))
        loaded = self._read(bias + segment.address, len(own))
        ours, theirs = tagged_words(own, self._arch), tagged_words(loaded, self._arch)
        return len(loaded) < len(own) or all(ours.get(t) == theirs.get(t) for t in _DT_UNMOVED)

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        size = count * self._arch.word
        return self._arch.words(self._read(address, size).ljust(size, b"\0"))

    def _string(self, address: int) -> str:
        data = b""
        while address and 0 not in data and len(data) < _LONGEST_PATH:
            if not (more := self._read(address + len(data), 64)):
                break
            data += more
        return text(data)

    def _libraries(
        self, program: Binary, bias: int
    ) -> Iterator[tuple[int, tuple[str, int | None]]]:
        """The bias, name and dynamic section of each entry of the link map."""
        if not (segment := program.elf.segment(PT_DYNAMIC)):
            return
        loaded = self._read(bias + segment.address, min(segment.memory_size, PAGE))
        debug = tagged_words(loaded, self._arch).get(_DT_DEBUG)
        link, seen = debug and self._words(debug, 2)[1], set[int]()
        while link and link not in seen and len(seen) < _MOST_FILES:
            seen.add(link)
            base, name, dynamic, link = self._words(link, 4)
            if dynamic != bias + segment.address:
                yield base, (self._string(name), dynamic)
