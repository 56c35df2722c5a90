"""Finding addresses in lines that other programs print."""

import re
from typing import NamedTuple

# PATH(SYMBOL+0x1a) [0x7f00], in which all but the address may be missing or empty.
_GLIBC = re.compile(
    r"(?<![^\s\"'\]])(?P<path>[^\s\"'()\[\]]+)"
    r"(?:\((?:(?P<symbol>[^\s()+-]*)(?P<offset>[+-](?:0x[0-9a-f]{1,16}|0)))?\)\s*)?"
    r"\[(?P<address>0x[0-9a-f]{1,16})\]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BARE = re.compile(r"(?<![\w+])(?:0x[0-9a-f]{1,16}|[0-9a-f]{8,16})\b", re.IGNORECASE)
_ALONE = re.compile(r"\s*([0-9a-f]{3,16})\s*", re.IGNORECASE)


class Mention(NamedTuple):
    """An address at run time, and what the line says of it."""

    address: int
    path: str | None = None  # as the program was started, or as the loader found the library
    symbol: str | None = None
    offset: int | None = None  # from the symbol, or with none in the file's own addresses

    @property
    def names_a_file(self) -> bool:
        return self.path is not None and not self.path.startswith(("linux-vdso", "linux-gate"))


def mentions(line: bytes) -> list[Mention]:
    """One from a line of glibc's `backtrace_symbols`, or else every number that may be one."""
    text = _COLOUR.sub(" ", line.decode("utf-8-sig", errors="replace"))
    if "[0x" in text and (found := _GLIBC.search(text)):
        path, symbol, offset, address = found.groups()
        if "/" in path or "(" in found[0]:
            return [Mention(int(address, 16), path, symbol, int(offset, 16) if offset else None)]
    alone = _ALONE.fullmatch(text)
    return [Mention(int(number, 16)) for number in ([alone[1]] if alone else _BARE.findall(text))]
