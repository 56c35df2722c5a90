"""The words in which each architecture's kernel reports a program that dies of a signal.

The patterns name what they find: `tid`, `comm`, `signal` (a number), `what` (the fault in words),
`at` (its address), `pc` and `link`.
"""

from typing import Literal, NamedTuple

from unspool.arch.signals import MIPS, USUAL, Signals

HEX = "[0-9a-f]{1,16}"
_TID = r"(?:\[(?P<tid>\d{1,10})\]:? )?"  # which a line that was copied by hand may lack
_KB = 1024
_LARGE_PAGES = 4 * _KB, 16 * _KB, 64 * _KB
# A report is whole after its first line, or after the one with the link register, the code or the
# fault's address.
Last = Literal["line", "link", "code", "address"]


class Kernel(NamedTuple):
    """What the wording of a report tells of the machine."""

    machine: str | None  # as `uname -m` could have it
    page_sizes: tuple[int, ...] = (4 * _KB,)
    signs_pointers: bool = False
    signals: Signals = USUAL
    code_mask: int = -1  # takes the bit of the instruction set off its pc
    maps_link: bool = False  # it names the link register's mapping too, on that one's line


_X86, _ARM, _RISCV, ANY = Kernel("x86_64"), Kernel("armv7l"), Kernel("riscv64"), Kernel(None)
_ARM64 = Kernel("aarch64", _LARGE_PAGES, signs_pointers=True)
_POWERPC = Kernel("ppc64", _LARGE_PAGES)
_MIPS = Kernel("mips64", _LARGE_PAGES, signals=MIPS, code_mask=~1, maps_link=True)


class Form(NamedTuple):
    kernel: Kernel
    pattern: str
    last: Last
    follows_comm: bool = False  # the thread's name comes just before, as it does before any tid


FIRST_LINES = (
    Form(_X86, rf"{_TID}(?P<what>segfault) at (?P<at>{HEX}) r?ip (?P<pc>{HEX}) ", "code"),
    Form(
        _X86,
        rf"{_TID}(?P<what>(?:trap |general protection|control protection)[\w ]{{0,40}}) "
        rf"r?ip:(?P<pc>{HEX}) r?sp:",
        "line",
    ),
    Form(
        _POWERPC,
        rf"{_TID}[a-z ]{{1,30}}\(?(?P<signal>\d\d?)\)? at (?P<at>{HEX}) "
        rf"nip (?P<pc>{HEX}) lr (?P<link>{HEX}) ",
        "code",
    ),
    Form(
        _RISCV, rf"{_TID}unhandled signal (?P<signal>\d\d?) code 0x\w+ at 0x(?P<at>{HEX})", "code"
    ),
    Form(
        _ARM64, r"\[(?P<tid>\d{1,10})\]: unhandled exception: (?P<what>.{0,160}?)(?= in |$)", "link"
    ),
    Form(
        _ARM64,
        rf"{_TID}unhandled [\w ]{{1,60}} \((?P<signal>\d\d?)\) at 0x(?P<at>{HEX}), esr ",
        "link",
    ),
    Form(
        _ARM,
        rf": unhandled page fault \((?P<signal>\d\d?)\) at 0x(?P<at>{HEX}), ",
        "link",
        follows_comm=True,
    ),
    Form(_ARM, r" \((?P<tid>\d{1,10})\): (?P<what>undefined instruction): pc=", "link"),
    Form(
        _MIPS,
        r"do_page_fault\(\)(?: #2)?: sending (?P<what>SIGSEGV) to (?P<comm>.{1,15}) for invalid "
        rf"(?:read access from|write access to) (?P<at>{HEX})",
        "link",
    ),
    Form(ANY, r"potentially unexpected fatal signal (?P<signal>\d{1,3})\.", "link"),
)
MAY_BEGIN = rb"segfault|ip:|nip|unhandled|undefined|unexpected|SIGSEGV"  # each has one of these

# The report that any kernel can give goes on with registers. Where their form tells the machine:
REGISTER_LINES = (Form(_MIPS, rf"\$ ?0 +: 0{{8,16}} {HEX}|\bHi +: {HEX}$", "address"),)

PC = rf"(?:\be?pc *: |\bepc = |\bNIP: +|\b[RE]IP: (?:00[237]3:)?0x)(?:\[<)?({HEX})\b(?![+:])"
LINK = rf"(?:\b(?:lr|ra) +: |\bra += |\bLR: )(?:\[<)?({HEX})\b(?!\+)"
REPEATED = r"\b(?:PC|LR) is at 0x"
FAULT_ADDRESS = rf"\bBadVA *: ({HEX})\b|\bPrId *: "  # or the line after it, as it can be left out

# Where a line has no number for its signal. The first that fits counts.
SIGNALS_BY_WORDS = {
    "SIGBUS": "alignment|stack segment|segment not present",
    "SIGSEGV": "SIGSEGV|segfault|protection|(translation|permission|access flag) fault|overflow"
    "|bounds",
    "SIGILL": "invalid opcode|undefined instruction",
    "SIGFPE": "divide error",
    "SIGTRAP": "int3|debug trap",
}
