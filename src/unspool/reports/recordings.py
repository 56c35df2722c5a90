"""Which recordings the user means: those that are named, and those in a folder."""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.files import name_of
from unspool.fleet.inputs import InputFile, files_in, spare_in_folders
from unspool.sources.opening import is_recording
from unspool.writing import spare

_OF_THREADS = re.compile(r"data\.[0-9]+|kcore_dir")
_LIKE_A_RECORDING = re.compile(
    r"(\.(data|perf|folded|collapsed|pprof|prof|pb|syscap|callgrind)|^data|^callgrind\.out.*)"
    r"(\.(old|gz|zst|xz|lz4))?$",
    re.I,
)
_JUDGED_BY = 1 << 16  # bytes, as a line of folded stacks is long
_GZIP = b"\x1f\x8b"
_FOLDED_LINE = rb"([^\0\n;]+ \d+\r?\n)+[^\0\n]+;.* \d+\r?\n"  # after stacks of one frame
_NAMED = 2


def _is_one_recording(folder: Path) -> bool:
    """As `perf record --threads` and `--kcore` write it."""
    try:
        others = (entry.name for entry in folder.iterdir() if entry.name != "data")
        return (folder / "data").is_file() and (
            not (names := list(others)) or any(map(_OF_THREADS.fullmatch, names))
        )
    except OSError:
        return False


def are_several(paths: Sequence[Path]) -> bool:
    """Or else they are one recording. A folder of them counts as several, however few it has."""
    first, *others = paths
    is_folder = str(first) != "-" and os.path.isdir(first)  # noqa: PTH112
    return bool(others) or (is_folder and not _is_one_recording(first))


def name_of_sum(paths: Sequence[Path]) -> str:
    names = list(map(name_of, paths))
    if names[_NAMED:]:
        return f"{names[0]} and {len(names) - 1:,} more"
    return " and ".join(names)


def recordings_in(paths: Iterable[Path], but: Path | None = None) -> Iterator[InputFile]:
    """As `files_in`, except that a folder which is one recording stays whole."""
    is_one = lru_cache(64)(_is_one_recording)
    for path in paths:
        if not are_several([path]):
            yield InputFile.named(path)
            continue
        latest = None
        for file in files_in([path], but):
            folders = (path / each for each in Path(file.name).relative_to(path).parents[:-1])
            if not (folder := next(filter(is_one, folders), None)):
                yield file
            elif folder != latest:
                yield InputFile.named(latest := folder)


def is_something_else(file: InputFile) -> bool:
    """Binaries, notes and reports often lie beside recordings. One that is damaged has its name."""
    if not file.in_folder or _LIKE_A_RECORDING.search(Path(file.path).name):
        return False
    from unspool.modules.archive import MANIFEST, Archive
    from unspool.sources.dump.opening import is_archive
    from unspool.sources.dump.unpacking import first_bytes

    with contextlib.suppress(OSError), Path(file.path).open("rb") as opened:
        start = opened.read(_JUDGED_BY)
        if start.startswith(_GZIP):
            start = first_bytes(io.BytesIO(start), "gzip")
        elif is_archive(start):
            with contextlib.suppress(UnspoolError):
                return Archive(file.name, opened).holds_dump
            return MANIFEST.encode() not in start
        return not (is_recording(start) or re.match(_FOLDED_LINE, start))
    return False


def spare_recordings(output: Path | None, paths: Sequence[Path], what: str) -> None:
    """Refuses an output that would replace a recording, which is `what`.

    An earlier sum in their folder is one too: nothing tells it from the others.
    """
    spare(output, [*paths, *(path / "data" for path in paths)], what)
    spare_in_folders(output, paths, lambda file: not is_something_else(file), what)
