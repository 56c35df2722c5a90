"""The files that the user has named, one by one or by their folders."""

# os.path, since pathlib raises where a folder is closed to us, and is slow for a million files.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114, PTH118, PTH208

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from unspool.errors import UnspoolError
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
        is_special = os.path.exists(path) and not (path.is_file() or path.is_dir())
        is_stream = is_special or str(path).startswith(_OWN_DESCRIPTORS)
        return cls(str(path), str(path.absolute()), is_stream)


def files_in(paths: Iterable[Path], but: Path | None = None) -> Iterator[InputFile]:
    """A folder stands for its files at any depth, by name. `but` is left out of any folder."""
    for path in paths:
        if str(path) != "-" and os.path.isdir(path):
            yield from _files_under(path, path.resolve(), but and but.resolve())
        else:
            yield InputFile.named(path)


def spare_in_folders(
    output: Path | None, paths: Iterable[Path], is_input: Callable[[InputFile], bool], what: str
) -> None:
    """Refuses an output that would replace an input in one of these folders, which is `what`."""
    if output and os.path.isfile(output):
        place = output.resolve()
        is_inside = any(_is_listed(place, path.resolve()) for path in paths)
        if is_inside and is_input(InputFile(str(output), str(place), in_folder=True)):
            raise UnspoolError(output, f"it is {what}", "write to a file outside their folder")


def _is_listed(file: Path, top: Path) -> bool:
    """Both are resolved."""
    is_under = top in file.parents
    return is_under and not any(part.startswith(".") for part in file.relative_to(top).parts)


def _files_under(folder: Path, top: Path, but: Path | None) -> Iterator[InputFile]:
    """Hidden files are not finished yet, as rsync and the agent write them.

    A link such as `latest -> 2027-01` would count its dumps twice. So only a link to a file outside
    the `top` folder is followed.
    """
    absolute = folder.absolute()
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        yield InputFile(str(folder), str(absolute))  # whoever opens it meets the error
        return
    if but and but.parent == folder.resolve() and but.name in names:
        names.remove(but.name)
    given = "" if folder == Path() else os.path.join(folder, "")
    for name in names:
        path = f"{absolute}/{name}"
        is_link = os.path.islink(path)
        if os.path.isfile(path):
            if not (is_link and _is_listed(Path(path).resolve(), top)):
                yield InputFile(given + name, path, in_folder=True)
        elif not os.path.exists(path):
            yield InputFile(given + name, path)  # a dump that has been lost
        elif os.path.isdir(path) and not is_link:
            yield from _files_under(folder / name, top, but)
