"""Finds the binaries that a log names: by a path, by a build-id, or by a file's name alone."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unspool.arch import ARCHES
from unspool.binary.elf import open_all
from unspool.modules.embedded import Copies
from unspool.modules.locate import Locator
from unspool.modules.module import Module, is_file
from unspool.modules.sysroot import inside
from unspool.sources.maps import path_in_text
from unspool.walk.mappings import Mapping


class Candidate(NamedTuple):
    path: str  # on the target, or only the name if that is not known
    file: Path


class Files:
    """`exe` is the program, and `maps` its executable mappings, if the user has given them."""

    def __init__(
        self,
        locator: Locator,
        exe: Path | None,
        maps: Sequence[Mapping],
        warn: Callable[[object], None],
    ) -> None:
        self.locator, self.exe, self.maps, self._warn = locator, exe, maps, warn
        self._program = next(open_all([exe]), None) if exe else None
        self._modules: dict[tuple[str, str | None, int], Module] = {}
        self._paths: dict[str, str] = {}  # by the name of the file
        self._copies = Copies()

    def given_for(self, path: str, build_id: str | None) -> list[Path]:
        """Those to try before the sysroot's."""
        if not self.exe or not self._program:
            return []
        name = path.rpartition("/")[2]
        if name == self.exe.name or (build_id and build_id == self._program.build_id):
            return [self.exe]
        is_library = name.endswith(".so") or ".so." in name or path.startswith("[")
        return [] if is_library or build_id else [self.exe]

    def module(self, path: str, build_id: str | None, image_offset: int = 0) -> Module:
        """Warns if there is no file for it."""
        key = path, build_id, image_offset
        if key not in self._modules:
            in_apk = self._in_apk(path, build_id, image_offset) if image_offset else None
            module = in_apk or self._module(path, build_id, [])
            if module.problem and build_id:  # as an app's library, whose folder has a random name
                name = module.path.rpartition("/")[2]
                moved = self._module(path, build_id, [c.file for c in self._in_sysroots(name)])
                module = moved if moved.binary else module
            if module.problem:
                self._warn(module.problem)
            module.path = path
            self._modules[key] = module
        return self._modules[key]

    def _module(self, path: str, build_id: str | None, first: list[Path]) -> Module:
        rooted = path_in_text(path).replace(".apk!", ".apk!/")  # so that it ends in its own name
        files = [*first, *self.given_for(rooted, build_id)]
        if path and not path.startswith(("/", "[")):  # from a working folder that we lack
            files, rooted = [*files, Path(rooted)], os.path.normpath(f"/{rooted}")
        elfs = (
            elf for elf in open_all(files) if not (first and build_id) or elf.build_id == build_id
        )
        own = (elf.arch for elf in elfs if elf.arch)
        found = self.locator.arches_of(rooted, build_id) if is_file(rooted) else iter(())
        arch = next(own, None) or next(found, None)
        if not arch and is_file(rooted):  # so that a file of another build is named as such
            arch = next(self.locator.arches_of(rooted, None), None)
        module = Module(rooted, build_id, arch or next(iter(ARCHES.values())), self.locator, files)
        return module.given(module.binary, module.problem)

    def _in_apk(self, path: str, build_id: str | None, offset: int) -> Module | None:
        """Android maps a library straight from its APK, which is not compressed for that."""
        apk = path_in_text(path).partition("!")[0]
        if not apk.endswith(".apk"):
            return None
        elsewhere = self._in_sysroots(apk.rpartition("/")[2]) if build_id else ()
        for place in chain(self.locator.places(apk), (each.file for each in elsewhere)):
            found = self._copies.inner_module(
                apk,
                range(offset, offset + 1),
                [place],
                known=(),
                module=lambda _, copies: self._module(path, build_id, copies),
                ended_ns=None,
            )
            if found and found.binary:
                return found
        return None

    def whole_path(self, name: str, build_id: str | None) -> str:
        """ThreadSanitizer prints a file's name alone."""
        if "/" in name or name.startswith("["):
            return name
        if name not in self._paths:
            known = chain((m.path for m in self.maps), (path for path, *_ in self._modules))
            binaries = (module.binary for module in self._modules.values())
            others = chain([self._program], (binary.elf for binary in binaries if binary))
            arch = next((elf.arch for elf in others if elf), None)
            installed = self.locator.installed(name, build_id, arch)
            found = chain(known, installed, (each.path for each in self._in_sysroots(name)))
            self._paths[name] = next((path for path in found if path.endswith(f"/{name}")), name)
        return self._paths[name]

    def named(self, name: str) -> Iterator[Candidate]:
        """Every file but --exe that could be the one of this name."""
        name = path_in_text(name)
        mapped = (mapping.path for mapping in self.maps if mapping.path.endswith(f"/{name}"))
        for path in chain(mapped, self.locator.installed(name, None, None)):
            roots = self.locator.sysroots or [Path("/")]
            yield from (Candidate(path, inside(root, path)) for root in roots)
        yield from self._in_sysroots(name)
        yield from (Candidate(name, file) for file in self.locator.in_debug_dirs(name))

    def _in_sysroots(self, name: str) -> Iterator[Candidate]:
        yield from self._sysroot_files.get(name, ())

    @cached_property
    def _sysroot_files(self) -> dict[str, list[Candidate]]:
        """By name, at any depth. This machine's own root is too large to search."""
        index = defaultdict(list)
        for root in self.locator.sysroots:
            for folder, _, names in () if root.resolve() == Path("/") else sorted(os.walk(root)):
                on_target = Path("/", Path(folder).relative_to(root))
                for name in names:
                    if not os.path.islink(file := Path(folder, name)):  # noqa: PTH114
                        index[name].append(Candidate(str(on_target / name), file))
        return index
