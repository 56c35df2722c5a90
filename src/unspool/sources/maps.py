"""The text of /proc/PID/maps."""

import os
import re
from collections.abc import Iterator

from unspool.sources.target import Region
from unspool.walk.mappings import Mapping

_LINE = re.compile(
    r"^\s*([0-9a-f]{1,16})-([0-9a-f]{1,16}) (...). ([0-9a-f]{1,16}) \S+ \d+ *(.*?)\r?$", re.M
)


def path_at(data: bytes, start: int = 0) -> str:
    """The NUL-terminated path at `start`. Whatever its bytes, it opens the same file."""
    return os.fsdecode(data[start:].partition(b"\0")[0])


def path_in_text(path: str) -> str:
    """One that was read as Unicode, as from a log. Its file is named in UTF-8, in any locale."""
    return os.fsdecode(path.encode(errors="surrogateescape"))


def parse_maps(text: str) -> Iterator[tuple[Mapping, bool]]:
    """Each mapping, and whether it is executable."""
    for start, end, access, offset, path in _LINE.findall(text):
        mapping = Mapping(int(start, 16), int(end, 16), int(offset, 16), _name(path) or "//anon")
        yield mapping, access[2] == "x"


def parse_regions(text: str) -> Iterator[Region]:
    for start, end, access, _, path in _LINE.findall(text):
        readable, writable, executable = (letter != "-" for letter in access)
        yield Region(int(start, 16), int(end, 16), readable, writable, executable, _name(path))


def _name(path: str) -> str:
    return path.removesuffix(" (deleted)").replace("\\012", "\n")
