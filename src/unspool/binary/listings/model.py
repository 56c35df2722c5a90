"""What a listing says of the binary that it was made from, in whichever format."""

import re
from enum import Enum, auto
from typing import NamedTuple

# How GNU's demangler and LLVM's write the suffix of `parse.isra.0.cold`:
# `parse(int) [clone .isra.0] [clone .cold]` and `parse(int) (.isra.0.cold)`.
_CLONE = re.compile(r" (?:\[clone (\.[\w.]+)\]|\((\.\w[\w.]*)\)$)")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")


class Scope(Enum):
    GLOBAL = auto()
    WEAK = auto()
    LOCAL = auto()
    RESOLVER = auto()  # of an indirect function


class Name(NamedTuple):
    text: str
    address: int  # some tools leave Thumb's bit in it, and others clear it
    size: int = 0  # if the listing has the symbol's own
    scope: Scope = Scope.GLOBAL
    is_code: bool | None = None  # None if the listing does not say
    limit: int | None = None  # the end of its input section


class OutputSection(NamedTuple):
    name: str
    address: int
    size: int
    names: list[Name]


class Listing(NamedTuple):
    """A map has its names in `sections`, and the output of nm has them in `names`."""

    names: list[Name]
    sections: list[OutputSection]
    has_statics: bool  # so no function of the binary should be absent from it
    output: str | None = None  # the path that the linker wrote


def as_symbol(text: str) -> str:
    """A name that a tool has demangled, in the form in which `function_name` expects a symbol."""
    if " " in text:
        text = _CLONE.sub(lambda clone: clone[1] or clone[2], text)
    return _RUST_HASH.sub("", text) if "::h" in text else text


def is_demangled(text: str) -> bool:
    return "(" in text or "::" in text
