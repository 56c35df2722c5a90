"""Finding the file that a process mapped, and its debug file, on this machine."""

import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, cached_property, partial
from itertools import chain, product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, Protocol

from unspool.arch import Arch
from unspool.arch.supported import FAMILIES, advice_for, why_not
from unspool.binary.elf import ET_CORE, ElfFile, open_all, text_digest
from unspool.errors import FormatError, UnspoolError
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.debuginfod import Debuginfod
from unspool.modules.host import host_vdso
from unspool.modules.sysroot import inside
from unspool.origins import as_given

if TYPE_CHECKING:
    from unspool.binary.breakpad import SymbolFile
    from unspool.modules.archive import Archive
    from unspool.modules.listings.given import Listings
    from unspool.modules.symbol_stores import SymbolStores

log = logging.getLogger(__name__)

VDSO = "[vdso]"
_HOST = Path("/")
_MOST_OPEN = 256
_USUAL_FOLDERS = (
    "lib/*-linux-*",
    "usr/lib/*-linux-*",
    "lib*",
    "usr/lib*",
    "usr/local/*",
    "*bin",
    "usr/*bin",
)


class NotFound(Exception):
    """No usable file. The text says what was wanted and what to do."""

    def __init__(self, message: str, mismatch: bool) -> None:
        super().__init__(as_given(message))
        self.mismatch = mismatch  # there was a file, but another one


class Unsupported(NotFound):
    """The file is there, but for a variant of its architecture that we cannot read."""

    def __init__(self, name: str, variant: str) -> None:
        super().__init__(f"{name} {why_not(variant)}; {advice_for(variant)}", mismatch=False)
        self.variant = variant


class Unsuitable(UnspoolError):
    """A file is not damaged, but is no program or library that unspool reads."""


class _Opened(NamedTuple):
    """What makes two binaries of a run the same."""

    file: Path
    version: object  # a long run can see a file replaced by another build
    linked_from: str | None = None  # the target's path, where that decides on its debug file


class RemoteFiles(Protocol):
    """Those of the machine that runs the programs, if that is not this one."""

    name: str

    def copies(self, path: str, build_id: str | None, unusable: list[str]) -> Iterable[Path]: ...
    def fuller_copy(self, path: str, build_id: str, size: int) -> Path | None: ...


def perf_cache() -> Path:
    """Path.expanduser raises for a user with no home."""
    return Path(os.path.expanduser("~/.debug"))  # noqa: PTH111


def _present(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder that is closed to us is no sign that the file is in it."""
    return filter(os.path.isfile, paths)


def _open_given(path: Path, advice: str) -> ElfFile:
    try:
        return ElfFile.open(path)
    except FormatError as error:
        raise Unsuitable(path, str(error), advice) from error
    except OSError as error:
        advice = "mend its rights" if isinstance(error, PermissionError) else advice
        raise UnspoolError(path, error.strerror or str(error), advice) from error


def given_folder(given: Path, options: str = "--sysroot and --debug-dir") -> Path:
    """For a sysroot or a debug directory, which may come as a package or an image."""
    if given.is_file():
        from unspool.modules.packed import as_folder

        return as_folder(given)
    if not given.is_dir():
        raise UnspoolError(given, "no such folder", f"check {options}")
    return given


def _same_build(wanted: str, elf: ElfFile) -> bool:
    """perf keeps 20 bytes of a build-id and pads a shorter one; old minidumps keep 16."""
    if len(wanted) == 32:
        return (elf.build_id or text_digest(elf)).ljust(32, "0").startswith(wanted)
    return (elf.build_id or "").ljust(40, "0")[:40] == wanted.ljust(40, "0")[:40]


def _difference(elf: ElfFile, build_id: str | None, arch: Arch) -> str | None:
    if not elf.arch or not elf.arch.runs_with(arch):
        theirs = elf.arch.name if elf.arch else elf.unsupported or "another machine"
        return f"is for {theirs}, not {arch.name}"
    if build_id and not _same_build(build_id, elf):
        return f"has build-id {elf.build_id or 'none'}"
    return None


def _variant(elf: ElfFile, build_id: str | None) -> str | None:
    """Its `unsupported`, unless it is of another build."""
    return (
        elf.unsupported
        if elf.unsupported and (not build_id or _same_build(build_id, elf))
        else None
    )


def _has_code(elf: ElfFile) -> bool:
    """False for a separate debug file, and for a core, as /proc/kcore is."""
    if elf.type == ET_CORE:
        return False
    if elf.section(".text"):
        return elf.has(".text")
    return any(segment.executable and segment.file_size for segment in elf.loads)


def _code(elf: ElfFile) -> list[tuple[int, bytes]]:
    return [(s.address, elf.contents(s)) for s in elf.sections if s.executable]


def _has_same_code(full: ElfFile, stripped: ElfFile) -> bool:
    """After sstrip, only the full file tells which bytes of the segments are code."""
    if not (code := _code(full)) or stripped.listed_sections:
        return _code(stripped) == code != []

    def loaded(address: int, size: int) -> bytes:
        holders = (s for s in stripped.loads if 0 <= address - s.address < s.file_size)
        return next((stripped.read(s.offset + address - s.address, size) for s in holders), b"")

    return all(loaded(address, len(data)) == data for address, data in code)


def _cut_short(elf: ElfFile) -> str:
    return f"{elf.name} is cut short ({elf.size:,} of {elf.stated_size:,} bytes)"


def _first_whole(files: Iterable[ElfFile]) -> ElfFile | None:
    """One that is cut short serves only if there is no other."""
    partial = None
    for elf in files:
        if not elf.is_cut_short:
            return elf
        partial = partial or elf
    return partial


def _distinct(files: Iterable[ElfFile]) -> list[ElfFile]:
    """The largest of each build, which is the one that has not been stripped."""
    by_size = sorted(files, key=lambda elf: elf.size)
    return list({e.build_id or tuple(_code(e)) or e.identity: e for e in by_size}.values())


def _by_build_id(build_id: str, suffix: str = "") -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}{suffix}"


def _index_of(debug_dirs: Sequence[Path]) -> dict[str, list[Path]]:
    """The ELF files in the debug directories, bar objects, by build-id and by "/" and name.

    One that may not be read is there by name, so that the user can be told of it.
    """
    index: dict[str, list[Path]] = {}
    for top in debug_dirs:
        for folder, _, names in sorted(os.walk(top)):
            for path in (Path(folder, name) for name in sorted(names)):
                if not (elf := next(open_all([path]), None)):
                    if not os.access(path, os.R_OK):
                        index.setdefault(f"/{path.name}", []).append(path)
                elif elf.loads or not elf.section(".text"):
                    for key in filter(None, (elf.build_id, f"/{path.name}")):
                        index.setdefault(key, []).append(path)
    return index


class Locator:
    """With a sysroot or an archive, a file of this machine must have the recorded build-id."""

    def __init__(
        self,
        sysroots: Sequence[Path] = (),
        debug_dirs: Sequence[Path] = (),
        vdso: Path | None = None,
        archive: "Archive | None" = None,
        debuginfod: Debuginfod | None = None,
    ) -> None:
        self._given_sysroots, self._given_debug_dirs = sysroots, debug_dirs
        sysroots, debug_dirs = (
            list(map(given_folder, sysroots)),
            list(map(given_folder, debug_dirs)),
        )
        if vdso:
            _open_given(vdso, "give the target's vDSO as an ELF file")
        self.sysroots, self._debug_dirs, self._vdso = sysroots, debug_dirs, vdso
        self.archive = archive
        self.listings: Listings | None = None  # those of --symbols
        self._roots = sysroots or ([] if archive else [_HOST])
        self.assumes_host = not (sysroots or archive or vdso)  # as the one that ran the programs
        self._debuginfod = debuginfod or Debuginfod()
        self._index = cache(partial(_index_of, debug_dirs))
        # (path, build-id): the very file that a live process mapped
        self.pinned_files: Callable[[str, str | None], list[Path]] = lambda path, build_id: []
        self.recorded_vdsos: list[ElfFile] = []
        self._board: RemoteFiles | None = None
        self._warned = set[str]()
        self._binaries: dict[_Opened, AnalysedBinary] = {}
        self.found: dict[
            tuple[str, str | None, str], AnalysedBinary
        ] = {}  # by what `find` was asked

    def with_sysroots(self, more: Sequence[Path]) -> "Locator":
        return self._varied([*self._given_sysroots, *more], self.archive)

    def with_archive(self, archive: "Archive") -> "Locator":
        return self._varied(self._given_sysroots, archive)

    def _varied(self, sysroots: Sequence[Path], archive: "Archive | None") -> "Locator":
        other = Locator(sysroots, self._given_debug_dirs, self._vdso, archive, self._debuginfod)
        other._index, other.listings = self._index, self.listings
        return other

    def for_one_input(self) -> "Locator":
        """It shares the binaries that are open, but not what that input tells it or asks of it."""
        other = copy(self)
        other.recorded_vdsos, other.found = [], {}
        return other

    @property
    def has_many_open(self) -> bool:
        """A fleet has any number of builds. A file that no frame has been in costs little."""
        binaries = self._binaries.values()
        return len(binaries) > _MOST_OPEN and sum(b.is_analysed for b in binaries) > _MOST_OPEN

    def close_binaries(self) -> None:
        """All of them, since a library's notes refer to each program that has called it."""
        self.save()
        self._binaries.clear()

    def save(self) -> None:
        """Puts what has been learned of the open binaries into the cache now, and not at exit."""
        for binary in self._binaries.values():
            binary.save()

    def use_board(self, board: RemoteFiles) -> None:
        """A file is fetched from it unless we have one with the same build-id."""
        self._board, self._roots, self.assumes_host = board, self.sysroots, False

    def _from_board(self, path: str, build_id: str | None, unusable: list[str]) -> Iterable[Path]:
        return self._board.copies(path, build_id, unusable) if self._board else ()

    def find(
        self,
        path: str,
        build_id: str | None,
        arch: Arch,
        first: Iterable[Path] = (),
        differs: Callable[[ElfFile], str | None] = lambda elf: None,
    ) -> AnalysedBinary:
        """Raises NotFound rather than give a file of another build or architecture.

        `differs` says how a file differs from whatever else is known of the one that was mapped.
        """
        unusable, rejected, refused = list[str](), list[str](), list[Unsupported]()

        def fits(elf: ElfFile) -> bool:
            if variant := _variant(elf, build_id):
                refused.append(Unsupported(elf.name, variant))
            difference = _difference(elf, build_id, arch) or (_has_code(elf) and differs(elf))
            if elf.is_cut_short and (difference or not _has_code(elf)):
                unusable.append(_cut_short(elf))
            elif difference:
                rejected.append(f"{elf.name} {difference}")
            return not difference and _has_code(elf)

        candidates = chain(open_all(first, unusable), self._candidates(path, build_id, unusable))
        elf = _first_whole(filter(fits, candidates))
        same_name = [] if elf or build_id else _distinct(filter(fits, self._by_name(path)))
        if len(same_name) == 1:
            elf = same_name[0]
            self._warn(f"{path} has no recorded build-id, so {elf.name} is taken for it by name")
        if elf:
            binary = self._binary(elf, elf.arch or arch, path)
            self.found[path, build_id, arch.name] = binary
            return binary
        if same_name:
            raise NotFound(
                f"{path} has no recorded build-id, and could be {same_name[0].name} or "
                f"{same_name[1].name}; let --debug-dir name a folder with only the one that ran",
                mismatch=False,
            )
        if refused:
            raise refused[0]
        if not rejected:
            unusable += self._unreadable_by_name(PurePosixPath(path).name)
        raise self._not_found(path, build_id, unusable, rejected)

    def _not_found(
        self, path: str, build_id: str | None, unusable: list[str], rejected: list[str]
    ) -> NotFound:
        wanted = f"{path} (build-id {build_id})" if build_id else path
        if path == VDSO:
            advice = "give the target's with --vdso, or put perf's .debug folder in the sysroot"
        elif self._debug_dirs and not build_id:
            advice = "with no build-id it needs its own name, or its own path under a --sysroot"
        else:
            advice = "give the target's files with --sysroot, or its build tree with --debug-dir"
        if unusable:
            advice = "mend that, or give a good copy with --sysroot"
            return NotFound(f"{wanted}: {unusable[0]}; {advice}", mismatch=False)
        if rejected:
            return NotFound(f"{wanted} does not match: {rejected[0]}; {advice}", mismatch=True)
        holders = [holder.name for holder in (self._board, self.archive) if holder]
        roots = self._given_sysroots or self._roots
        places = ", ".join(map(str, (*holders, *roots, *self._given_debug_dirs)))
        return NotFound(f"{wanted} was not found in {places}; {advice}", mismatch=False)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", as_given(message))

    def _warn_of_cut(self, elf: ElfFile) -> None:
        self._warn(f"{_cut_short(elf)}, so names and frames may be lost; copy it again")

    def places(self, path: str) -> Iterator[Path]:
        """Where there may be a file that need not be ELF, such as an APK."""
        yield from self.pinned_files(path, None)
        yield from self._from_board(path, None, [])
        yield from (inside(root, path) for root in self._roots)
        yield from (inside(folder, PurePosixPath(path).name) for folder in self._debug_dirs)

    def variant_of(self, path: str, build_id: str | None, first: Iterable[Path]) -> str | None:
        """Such as "microMIPS", if the nearest copy of the file is for a variant that we lack."""
        elf = next(open_all(chain(first, self.places(path))), None)
        return _variant(elf, build_id) if elf else None

    def open(self, path: Path, whole: bool = False) -> AnalysedBinary:
        """A file that the user named. Unless it must be `whole`, damage costs only its part."""
        advice = f"give a program or library for {FAMILIES}"
        elf = _open_given(path, advice)
        if variant := elf.unsupported:
            raise Unsuitable(path, f"it {why_not(variant)}", advice_for(variant))
        if whole and elf.arch and elf.type != ET_CORE and (damage := elf.damage()):
            raise UnspoolError(path, f"it is damaged, as {damage}", "copy it again")
        if not elf.arch or not _has_code(elf) or not elf.loads:
            cause = "it holds no linked code" if elf.arch else "its architecture is another"
            raise Unsuitable(path, cause, advice)
        beside = (root for root in self._roots if path.resolve().is_relative_to(root.resolve()))
        on_target = f"/{path.resolve().relative_to(next(beside, _HOST).resolve())}"
        return self._binary(elf, elf.arch, on_target, is_named=True)

    def symbol_file(self, path: str, build_id: str, arch: Arch) -> "SymbolFile | None":
        """Breakpad's, from the debug directories."""
        name = PurePosixPath(path).name
        return self._symbol_stores.find(name, build_id, arch) if self._debug_dirs else None

    @cached_property
    def _symbol_stores(self) -> "SymbolStores":
        from unspool.modules.symbol_stores import SymbolStores

        return SymbolStores(self._debug_dirs)

    def kept(self, path: str, digest: str | None) -> Iterator[Path]:
        """Where there may be a copy, made for the recording, of a file with no build-id."""
        if self.archive:
            yield from self.archive.jit_files(path)
        if digest:
            yield from self._perf_cache(digest, "elf")

    def given(self, path: str) -> Iterator[Path]:
        """Where the user may have put a JIT's file."""
        yield from (inside(root, path) for root in self.sysroots)
        yield from (inside(folder, PurePosixPath(path).name) for folder in self._debug_dirs)

    def installed(self, name: str, build_id: str | None, arch: Arch | None) -> Iterator[str]:
        """The target's paths of the files of this name in the usual folders."""
        for root, pattern in product(self._roots, _USUAL_FOLDERS):
            for folder in sorted(root.glob(pattern)):
                path = f"/{folder.relative_to(root)}/{name}"
                for elf in open_all([inside(root, path)]):
                    if elf.arch and not _difference(elf, build_id, arch or elf.arch):
                        yield path

    def arches_of(self, path: str, build_id: str | None) -> Iterator[Arch]:
        """The architectures of the files that could be this one."""
        for elf in chain(self._candidates(path, build_id, []), self._by_name(path)):
            if elf.arch and (not build_id or _same_build(build_id, elf)):
                yield elf.arch

    def _binary(
        self, elf: ElfFile, arch: Arch, path: str, is_named: bool = False
    ) -> AnalysedBinary:
        """A file that the user has named is one binary, whatever a target calls it."""
        if elf.is_cut_short:
            self._warn_of_cut(elf)
        binary = AnalysedBinary(
            elf,
            arch,
            lambda: self._find_debug(elf, arch, path),
            self._related,
            path,
            lambda: self.symbol_file(path, elf.build_id or text_digest(elf), arch),
            lambda binary: self.listings.symbols_for(binary, is_named) if self.listings else None,
        )
        if not elf.path:
            return binary
        key = _Opened(elf.path, elf.stamp and elf.stamp.version)
        if not is_named and key not in self._binaries and elf.section(".gnu_debuglink"):
            key = key._replace(linked_from=path)
        return self._binaries.setdefault(key, binary)

    def _candidates(
        self, path: str, build_id: str | None, unusable: list[str]
    ) -> Iterator[ElfFile]:
        yield from open_all(self.pinned_files(path, build_id))
        if not build_id:  # nothing else is sure to be the file that ran
            yield from open_all(self._from_board(path, None, unusable))
        if self.archive:
            yield from open_all(self.archive.binaries(path, build_id))
        if path != VDSO:
            yield from open_all((inside(root, path) for root in self._roots), unusable)
        elif self._vdso:
            yield from open_all([self._vdso])
        if path == VDSO:
            yield from self.recorded_vdsos
        if build_id:
            yield from self._with_build_id(path, build_id, unusable)
        elif path == VDSO:  # a piped recording names no build-id; take the sysroot's only vDSO
            for root in self.sysroots:
                if len(kept := list(root.glob(".debug/[[]vdso]/*/vdso"))) == 1:
                    yield from open_all(kept)

    def in_debug_dirs(self, name: str) -> Sequence[Path]:
        """The files of that name, at any depth."""
        return self._build_trees.get(f"/{name}", ())

    def _by_name(self, path: str) -> Iterator[ElfFile]:
        """The files of that name in the debug directories."""
        yield from open_all(self._build_trees.get(f"/{PurePosixPath(path).name}", ()))

    def _unreadable_by_name(self, name: str) -> list[str]:
        """What is wrong with each."""
        causes: list[str] = []
        list(open_all(self._build_trees.get(f"/{name}", ()), causes))
        return causes

    def _with_build_id(self, path: str, build_id: str, unusable: list[str]) -> Iterator[ElfFile]:
        yield from open_all(self._perf_cache(build_id, "elf", "vdso", ""))
        yield from open_all(self._build_trees.get(build_id, ()))
        hosted = [host_vdso()] if path == VDSO else open_all([inside(_HOST, path)])
        yield from (elf for elf in hosted if elf and _same_build(build_id, elf))
        yield from open_all(self._from_board(path, build_id, unusable))
        yield from open_all(self._debuginfod.fetch(build_id, "executable"))

    def _perf_cache(self, build_id: str, *names: str) -> Iterator[Path]:
        entry = _by_build_id(build_id[:40])
        for name in names:
            yield from (inside(root, f".debug/{entry}/{name}") for root in self.sysroots)
            yield perf_cache() / entry / name

    def _find_debug(self, elf: ElfFile, arch: Arch, path: str) -> ElfFile | None:
        """The first file with DWARF for `elf`, or else the first with a symbol table."""
        symbols_only, unusable = None, list[str]()
        for found in self._debug_candidates(elf, PurePosixPath(path), unusable):
            if not _difference(found, elf.build_id, arch):
                if found.is_cut_short and found.path != elf.path:
                    self._warn_of_cut(found)
                if found.has(".debug_info"):
                    return found
                if not symbols_only and found.has(".symtab") and not elf.has(".symtab"):
                    symbols_only = found
        if unusable:
            self._warn(f"{unusable[0]}, so names and lines of {path} may be lost; mend that")
        return symbols_only

    def _debug_candidates(
        self, elf: ElfFile, path: PurePosixPath, unusable: list[str]
    ) -> Iterator[ElfFile]:
        if self.archive:
            yield from open_all(self.archive.debug_files(elf.path))
        if build_id := elf.build_id:
            yield from self._debug_by_build_id(build_id, unusable)
        yield from self._debug_links(elf, path.parent, unusable)
        if build_id:
            if elf.path:  # as `objcopy --only-keep-debug` is mostly used, if no link was added
                beside = (Path(f"{elf.path}{suffix}") for suffix in (".debug", ".dbg"))
                yield from open_all(_present(beside), unusable)
            yield from open_all(self._build_trees.get(build_id, ()))
            if self._board and (full := self._board.fuller_copy(str(path), build_id, elf.size)):
                yield from open_all([full])
            yield from open_all(self._debuginfod.fetch(build_id, "debuginfo"))
        else:
            given = (inside(root, path) for root in self.sysroots if self._board)
            # musl's loader is a link to libc.so, and only that name is in a build tree.
            names = dict.fromkeys((path.name, (elf.path or path).name))
            same_name = chain(open_all(given), *map(self._by_name, names))
            yield from (found for found in same_name if _has_same_code(found, elf))

    def _debug_by_build_id(
        self, build_id: str, unusable: list[str] | None = None
    ) -> Iterator[ElfFile]:
        entry = _by_build_id(build_id, ".debug")
        given = (folder / entry for folder in self._debug_dirs)
        installed = (inside(root, f"usr/lib/debug/{entry}") for root in (*self.sysroots, _HOST))
        yield from open_all(_present(chain(given, installed)), unusable)
        yield from open_all(self._perf_cache(build_id, "debug", "elf"))

    def _related(self, path: str, build_id: str | None) -> Iterator[ElfFile]:
        """What may be a file that DWARF refers to. The caller has the means to tell."""
        places = path, f"usr/lib/debug/{path}"
        yield from open_all(inside(root, at) for root in (*self.sysroots, _HOST) for at in places)
        yield from self._by_name(path)
        if build_id:
            yield from self._debug_by_build_id(build_id)
            yield from open_all(self._build_trees.get(build_id, ()))
            yield from open_all(self._debuginfod.fetch(build_id, "debuginfo"))

    def _debug_links(
        self, elf: ElfFile, folder: PurePosixPath, unusable: list[str]
    ) -> Iterator[ElfFile]:
        link = elf.contents(elf.section(".gnu_debuglink"))
        if not (name := os.fsdecode(link.partition(b"\0")[0])):
            return
        places = (f"{folder}/{name}", f"{folder}/.debug/{name}", f"usr/lib/debug/{folder}/{name}")
        paths = [inside(root, place) for root in self._roots for place in places]
        if elf.path:  # it may have been given with --exe, or be the target of a symbolic link
            here = elf.path.resolve().parent
            paths += [inside(here, name), inside(here, f".debug/{name}")]
        checksum = int.from_bytes(link[-4:], elf.order)
        for found in open_all(_present([*paths, *self._build_trees.get(f"/{name}", ())]), unusable):
            if elf.build_id or zlib.crc32(found.read(0, found.size)) == checksum:
                yield found

    @property
    def _build_trees(self) -> dict[str, list[Path]]:
        return self._index()
