"""The Rule: how to step from a frame to its caller, whichever way that was learned."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

from unspool.arch import Arch
from unspool.frames import Method

CFA, EXPRESSION = -1, -2  # bases of a Location that are not a register's slot; see walk/machine.pxd


class Proof(IntEnum):
    """How well the call before a return address accounts for the frame below it."""

    NONE = 0
    UNSEEN = 1  # we lack the bytes of the call, or it can lead there but seldom does
    POSSIBLE = 2  # its target is not known
    CERTAIN = 3


class Location(NamedTuple):
    """A value: base plus offset; then, if `load`, the word at that address; plus addend."""

    base: int
    offset: int = 0
    load: bool = False
    addend: int = 0
    expression: bytes = b""  # DWARF, for the base EXPRESSION


class Rule(NamedTuple):
    """A register that is neither saved nor lost keeps its value, except the link register."""

    method: Method
    cfa: Location  # the frame's base, and the caller's stack pointer unless that is saved
    return_address: Location | None  # None in the outermost frame
    saved: tuple[tuple[int, Location], ...] = ()  # by slot
    lost: int = 0  # a bit a slot
    signal: bool = False  # the caller was interrupted, and made no call
    guess: bool = False  # nothing says that this Rule holds here, so its failure explains nothing
    proof: Proof = Proof.NONE  # what a guess must show to be believed
    loose: bool = False  # the caller's stack pointer may be higher than the CFA
    slides: bool = False  # try it at each word up the stack, as if the stack pointer were there
    switches: bool = False  # the caller may be on another stack, at any address
    if_zero: int | None = None  # a slot: the Rule holds only while that register is 0
    skips: bool = False  # it leads to a true frame, past others that cannot be read


class Place(NamedTuple):
    """Where a frame is, in its file's own addresses."""

    address: int  # an interrupted pc, or else a return address
    interrupted: bool
    thumb: bool | None = None  # None if unknown, and where there is only one instruction set

    @property
    def lookup(self) -> int:
        """An address in the instruction that is running. A call may be a function's last."""
        return self.address if self.interrupted else self.address - 1


@cache
def at_entry(arch: Arch, method: Method = Method.CODE) -> Rule:
    """The Rule just after any call."""
    if arch.link is None:
        return Rule(method, Location(arch.sp, arch.word), Location(CFA, -arch.word, load=True))
    return Rule(method, Location(arch.sp), Location(arch.link))


def outermost(arch: Arch, method: Method) -> Rule:
    return Rule(method, Location(arch.sp), None)
