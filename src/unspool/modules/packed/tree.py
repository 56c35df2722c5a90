"""Turns the members of an untrusted archive into a folder.

No member decides where anything is written. Contents go to numbered files, and paths are followed
in a tree that is held in memory, where neither `..` nor a link leads above the top. Only then are
the folders made and the files moved in. Links come last, each as the relative path of the member
that it leads to, so that they stay inside for QEMU and for anything else that follows them.
"""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unspool import limits

OPENING = 4096  # bytes by which a file is judged; a reader's first chunk has no fewer
CUT_OFF = "it is cut off"

# ELF, Breakpad's symbols, a jitdump in either byte order, and a zip file such as an APK
_USEFUL_OPENINGS = b"\x7fELF", b"MODULE ", b"JiTD", b"DTiJ", b"PK\3\4"
# A JIT's map, perf's cache, and what tells the loader where libraries are when QEMU runs it
_USEFUL_PATH = re.compile(r"(^|/)(perf-[0-9]+\.map$|\.debug/|etc/(ld\.so\.|ld-musl-))")
_OF_A_ROOT = {"bin", "sbin", "lib", "lib64", "usr"}
_NO_WRAPPERS = {*_OF_A_ROOT, "opt", "var", "system", "vendor"}
_MOST_LINKS, _LONGEST_NAME = 40, 255  # as in Linux
_BLOCK = 4096  # the least room that anything takes


class Unsupported(Exception):
    """The file is not damaged, but is of a kind that is not read."""

    def __init__(self, cause: str, advice: str) -> None:
        self.cause, self.advice = cause, advice


@dataclass(slots=True)
class _File:
    path: Path  # where its contents are now
    is_placed: bool = False


class _Link(NamedTuple):
    target: str


class _Folder(dict[str, "_Folder | _File | _Link"]):
    pass


class _Place(NamedTuple):
    names: list[str]  # from the top, with no link among them
    node: _Folder | _File | None


class Tree:
    """Also counts the work that the archive causes. Its methods raise PastLimit."""

    def __init__(self, root: Path) -> None:
        self._root, self._top = root, _Folder()
        self._members = self._bytes = self._characters = self._files = 0
        self._room = shutil.disk_usage(root.parent).free // 2
        self._numbered = root.with_name("numbered")
        self._numbered.mkdir()

    def count_member(self) -> None:
        self._members += 1
        limits.PACKED_MEMBERS.check(self._members)

    def count_bytes(self, size: int) -> None:
        self._bytes += size
        limits.PACKED_BYTES.check(self._bytes)

    def count_path(self, path: str) -> None:
        self._characters += len(path)
        limits.PACKED_PATH.check(len(path))
        limits.PACKED_PATHS.check(self._characters)

    def add_file(self, path: str, size: int, chunks: Iterator[bytes]) -> None:
        """It reads no further than it needs."""
        opening = next(chunks, b"")
        if not (opening.startswith(_USEFUL_OPENINGS) or _USEFUL_PATH.search(path)):
            self._set(path, None)
            return
        limits.PACKED_BYTES.check(size)
        self._take_room(size)
        self._files += 1
        file = _File(self._numbered / str(self._files))
        with file.path.open("xb") as copy:
            os.fchmod(copy.fileno(), 0o555)  # a traced program is not to change the cache
            copy.writelines(chain([opening], chunks))
        self._set(path, file)

    def add_link(self, path: str, target: str) -> None:
        self.count_path(target)
        self._set(path, _Link(target))

    def add_hard_link(self, path: str, earlier: str) -> None:
        folder, _, name = earlier.rpartition("/")
        parent = self._follow([], folder).node
        node = parent.get(name) if isinstance(parent, _Folder) else None
        self.count_path(earlier)
        self._set(path, None if isinstance(node, _Folder) else node)

    def _take_room(self, size: int) -> None:
        self._room -= size + _BLOCK
        if self._room < 0:
            raise OSError(0, "it would take most of the free space")

    def _set(self, path: str, node: _File | _Link | None) -> None:
        """A later member replaces an earlier one, even if the later one is of no use."""
        self.count_path(path)
        folder, _, name = path.rpartition("/")
        if name in ("", ".", "..") or not _can_be_named(name):
            return
        parent = self._follow([], folder, makes=node is not None).node
        if isinstance(parent, _Folder):
            if node is None:
                parent.pop(name, None)
            else:
                parent[name] = node

    def _follow(self, start: list[str], path: str, makes: bool = False) -> _Place:
        """As `sysroot.inside` would. With `makes`, it adds the folders that are missing."""
        self.count_path(path)
        names, nodes = list[str](), list[_Folder | _File | None]([self._top])
        pending, links = [*([] if path.startswith("/") else start), *path.split("/")][::-1], 0
        while pending:
            name, here = pending.pop(), nodes[-1]
            if name == ".." and names:
                del names[-1], nodes[-1]
            if name in ("", ".", ".."):
                continue
            node = here.get(name) if isinstance(here, _Folder) else None
            if isinstance(node, _Link):
                if (links := links + 1) > _MOST_LINKS:
                    return _Place([], None)
                self.count_path(node.target)
                if node.target.startswith("/"):
                    del names[:], nodes[1:]
                pending += node.target.split("/")[::-1]
                continue
            if node is None and makes and isinstance(here, _Folder) and _can_be_named(name):
                self.count_member()
                here[name] = node = _Folder()
            names.append(name)
            nodes.append(node)
            limits.PACKED_DEPTH.check(len(names))
        return _Place(names, nodes[-1])

    def finish(self) -> None:
        self._unwrap()
        self._root.mkdir()
        links: dict[Path, str] = {}
        self._write(self._top, [], links)
        for path, target in links.items():
            path.symlink_to(target)
        shutil.rmtree(self._numbered)  # with the files that later members replaced

    def _unwrap(self) -> None:
        """`tar cf rootfs.tar rootfs` puts all in one folder. Paths through its name still work."""
        if len(self._top) == 1:
            ((name, inner),) = self._top.items()
            may_wrap = name not in _NO_WRAPPERS
            if may_wrap and isinstance(inner, _Folder) and inner.keys() & _OF_A_ROOT:
                self._top, inner[name] = inner, inner.get(name, _Link("."))

    def _write(self, folder: _Folder, names: list[str], links: dict[Path, str]) -> None:
        """Folders with nothing of use in them are not made, nor links that lead to nothing."""
        for name, node in folder.items():
            self.count_path("/".join([*names, name]))
            if isinstance(node, _Folder):
                self._write(node, [*names, name], links)
            elif isinstance(node, _File):
                path = self._made(names) / name
                if node.is_placed:
                    path.hardlink_to(node.path)
                else:
                    node.path, node.is_placed = node.path.rename(path), True
            elif (end := self._follow(names, node.target)).node is not None:
                self._take_room(0)
                if isinstance(end.node, _Folder):
                    self._made(end.names)
                links[self._made(names) / name] = os.path.relpath(
                    "/" + "/".join(end.names), "/" + "/".join(names)
                )

    def _made(self, names: list[str]) -> Path:
        path = self._root.joinpath(*names)
        if names and not path.is_dir():
            self._take_room(0)
            self._made(names[:-1])
            path.mkdir()
        return path


def _can_be_named(name: str) -> bool:
    """If not, no program on the target can have opened it."""
    try:
        return "\0" not in name and len(os.fsencode(name)) <= _LONGEST_NAME
    except UnicodeError:
        return False
