"""How Linux numbers its signals and lays out siginfo. Only MIPS differs, as it follows IRIX."""

from collections.abc import Mapping
from struct import Struct
from typing import NamedTuple

from unspool.arch.model import Arch


class Signals(NamedTuple):
    names: Mapping[int, str]  # of all but the real-time ones
    last: int  # the highest number
    code_offset: int  # of si_code in siginfo

    def name(self, number: int) -> str:
        return self.names.get(number, f"SIG{number}")

    def number(self, name: str) -> int | None:
        return next((number for number, each in self.names.items() if each == name), None)


def _from_one(names: str) -> dict[int, str]:
    return {number: f"SIG{name}" for number, name in enumerate(names.split(), 1)}


USUAL = Signals(
    _from_one(
        "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT "
        "STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
    ),
    last=64,
    code_offset=8,
)
MIPS = Signals(
    _from_one(
        "HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM USR1 USR2 CHLD PWR "
        "WINCH URG IO STOP TSTP CONT TTIN TTOU VTALRM PROF XCPU XFSZ"
    ),
    last=128,
    code_offset=4,
)
_BY_MACHINE = {8: MIPS}  # ELF's number


def signals_on(arch: Arch | None) -> Signals:
    """The usual ones if the architecture is not known."""
    return _BY_MACHINE.get(arch.elf_machine, USUAL) if arch else USUAL


class Siginfo(NamedTuple):
    """The code says which of the last two is meant, as they share their place."""

    number: int
    code: int
    address: int
    sender: int


def read_siginfo(data: bytes, arch: Arch) -> Siginfo | None:
    """None if it is cut short. Three integers come first, and then a union."""
    union = 12 + -12 % arch.word
    if len(data) < union + arch.word:
        return None
    integer = Struct(f"{arch.prefix}i")
    places = 0, signals_on(arch).code_offset, union
    number, code, sender = (integer.unpack_from(data, at)[0] for at in places)
    return Siginfo(number, code, arch.words(data[union:])[0], sender)
