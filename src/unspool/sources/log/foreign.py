"""Finding addresses in lines that other programs print."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from unspool.sources.log.reported import ReportedFrame, reported_frame

# PATH(SYMBOL+0x1a) [0x7f00], in which all but the address may be missing or empty.
_GLIBC = re.compile(
    r"(?<![^\s\"'\]])(?P<path>[^\s\"'()\[\]]+)"
    r"(?:\((?:(?P<symbol>[^\s()+-]*)(?P<offset>[+-](?:0x[0-9a-f]{1,16}|0)))?\)\s*)?"
    r"\[(?P<address>0x[0-9a-f]{1,16})\]"
)

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BARE = re.compile(r"(?<![\w+])(?:0x[0-9a-f]{1,16}|[0-9a-f]{8,16})\b", re.IGNORECASE)
_ALONE = re.compile(r"\s*([0-9a-f]{3,16})\s*", re.IGNORECASE)
_LIBRARY = re.compile(r"(?<![\w.+-])[\w.+-]+\.so\b(?:\.\d+)*")
_WORD = re.compile(r"\b[rRxX]\d\d\b|[A-Z]?[a-z]+|[A-Z]+|#")
_CODE_WORDS = re.compile(
    r"[erns]?(?:pc|ip)|[ms]epc|e?lr|ra|srr|r14|r15|x30|program counter|instruction(?: pointer)?"
    r"|#|at|in|near|from|addr(?:ess)?|ret(?:urn)?|caller|frames?|fn|func(?:tion)?|fault|crash(?:ed)?"
    r"|bt|(?:back|stack|call)?trace|stack|handler|callback"
)
_FILLERS = "is", "was"  # as in "return address is"
_DATA_WORDS = re.compile(
    r"crc|(?:check|c)?sum|hash|magic|size|len(?:gth)?|count|bytes|flags?|mask|status|id|seq|serial"
    r"|err(?:or|no)?|val(?:ue)?|data|key|version|port|time"
)


class Label(Enum):
    """What the last word before a bare number says of it, as "pc" or "crc" do."""

    CODE = auto()
    DATA = auto()
    NEITHER = auto()


class Mention(NamedTuple):
    """An address at run time, and what the line says of it."""

    address: int
    path: str | None = None  # as the program was started, or as the loader found the library
    symbol: str | None = None
    offset: int | None = None  # from the symbol, or with none in the file's own addresses
    label: Label = Label.CODE
    library: str | None = None  # the name of one that the line of a bare number speaks of

    @property
    def names_a_file(self) -> bool:
        return self.path is not None and not self.path.startswith(("linux-vdso", "linux-gate"))


def plain(line: bytes) -> str:
    text = line.decode(errors="surrogateescape").removeprefix("\ufeff")
    return _COLOUR.sub(" ", text.replace("\xa0", " "))


def glibc_frame(text: str) -> Mention | None:
    if "[0x" in text and (found := _GLIBC.search(text)):
        path, symbol, offset, address = found.groups()
        if "/" in path or "(" in found[0]:
            return Mention(int(address, 16), path, symbol, int(offset, 16) if offset else None)
    return None


def mentions(line: bytes) -> list[Mention] | list[ReportedFrame]:
    """One from a line of a known form, or else every number that may be an address."""
    text = plain(line)
    if mention := glibc_frame(text):
        return [mention]
    if (frame := reported_frame(text)) and frame.path:
        return [frame]
    if alone := _ALONE.fullmatch(text):
        return [Mention(int(alone[1], 16))]
    return list(_bare_numbers(text))


def _bare_numbers(text: str) -> Iterator[Mention]:
    """A label holds for a list of numbers. A line that begins with them is such a list."""
    named = _LIBRARY.search(text) if ".so" in text else None
    label, after = Label.CODE, 0
    for number in _BARE.finditer(text):
        before = text[after : number.start()]
        if before.endswith(("[", "[<")):
            label = Label.CODE
        elif words := [word.lower() for word in _WORD.findall(before) if word not in _FILLERS]:
            label = _label(words)
        elif not after and _WORD.search(_BARE.sub("", text)):
            label = Label.NEITHER  # as in "0x1169 bytes were read"
        after = number.end()
        yield Mention(int(number[0], 16), label=label, library=named[0] if named else None)


def _label(words: list[str]) -> Label:
    if _CODE_WORDS.fullmatch(words[-1]) or _CODE_WORDS.fullmatch(" ".join(words[-2:])):
        return Label.CODE
    return Label.DATA if _DATA_WORDS.fullmatch(words[-1]) else Label.NEITHER
