"""The files that the user has named, one by one or by their folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from unspool.files import name_of

_OWN_DESCRIPTORS = "/dev/fd/", "/dev/stdin", "/proc/self/"


class InputFile(NamedTuple):
    name: str  # as the user knows it
    path: str  # absolute, since a worker may stand in another folder; or "-"
    is_stream: bool = False  # only this process can read it, as a pipe
    in_folder: bool = False  # the user has not named it, so it may be anything

    @classmethod
    def named(cls, path: Path) -> Self:
        if str(path) == "-":
            return cls(name_of(path), "-", is_stream=True)
        is_special = os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110
        is_stream = is_special or str(path).startswith(_OWN_DESCRIPTORS)
        return cls(str(path), str(path.absolute()), is_stream)


def files_in(paths: Iterable[Path], but: Path | None = None) -> Iterator[InputFile]:
    """A folder stands for its files at any depth, by name. `but` is left out of any folder."""
    for path in paths:
        if str(path) != "-" and os.path.isdir(path):  # noqa: PTH112
            yield from _files_under(path, but and but.resolve())
        else:
            yield InputFile.named(path)


def _files_under(folder: Path, but: Path | None) -> Iterator[InputFile]:
    """Hidden files are not finished yet, as rsync and the agent write them.

    A link to a folder is not followed: `latest -> 2027-01` would count its dumps twice.
    """
    absolute = folder.absolute()
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    except OSError:
        yield InputFile(str(folder), str(absolute))  # whoever opens it meets the error
        return
    if but and but.parent == folder.resolve() and but.name in names:
        names.remove(but.name)
    given = "" if folder == Path() else os.path.join(folder, "")  # noqa: PTH118
    for name in names:
        path = f"{absolute}/{name}"
        # A link that leads nowhere is a dump that has been lost. A pipe would never end.
        if os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            yield InputFile(given + name, path, in_folder=True)
        elif os.path.isdir(path) and not os.path.islink(path):  # noqa: PTH112, PTH114
            yield from _files_under(folder / name, but)
