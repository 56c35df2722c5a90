"""What Linux logs of a program that dies of a signal. Each architecture has its own words."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unspool.stacks import SIGNAL_NAMES, Signal

_LONGEST_LINE = 2048  # the kernel's own have at most 1,024 bytes
_LONGEST_COMM = 15
_NUMBERS = {name: number for number, name in SIGNAL_NAMES.items()}
_HEX = "[0-9a-f]{1,16}"
_TID = r"(?:\[(?P<tid>\d{1,10})\]:? )?"  # which a line that was copied by hand may lack
_KB = 1024
_Last = Literal["line", "link", "code"]  # a report is whole after its first line, or after these


class Kernel(NamedTuple):
    """What the wording of a report tells of the machine."""

    machine: str | None  # as `uname -m` could have it
    page_sizes: tuple[int, ...] = (4 * _KB,)
    signs_pointers: bool = False


_X86, _ARM, _RISCV, _ANY = Kernel("x86_64"), Kernel("armv7l"), Kernel("riscv64"), Kernel(None)
_ARM64 = Kernel("aarch64", (4 * _KB, 16 * _KB, 64 * _KB), signs_pointers=True)
_POWERPC = Kernel("ppc64", (4 * _KB, 16 * _KB, 64 * _KB))


class _Form(NamedTuple):
    """A report's first line. The thread's name comes just before the pattern."""

    kernel: Kernel
    pattern: str
    last: _Last


_FORMS = (
    _Form(_X86, rf"{_TID}(?P<what>segfault) at (?P<at>{_HEX}) r?ip (?P<pc>{_HEX}) ", "code"),
    _Form(
        _X86,
        rf"{_TID}(?P<what>(?:trap |general protection|control protection)[\w ]{{0,40}}) "
        rf"r?ip:(?P<pc>{_HEX}) r?sp:",
        "line",
    ),
    _Form(
        _POWERPC,
        rf"{_TID}[a-z ]{{1,30}}\(?(?P<signal>\d\d?)\)? at (?P<at>{_HEX}) "
        rf"nip (?P<pc>{_HEX}) lr (?P<link>{_HEX}) ",
        "code",
    ),
    _Form(
        _RISCV,
        rf"{_TID}unhandled signal (?P<signal>\d\d?) code 0x\w+ at 0x(?P<at>{_HEX})",
        "code",
    ),
    _Form(
        _ARM64, r"\[(?P<tid>\d{1,10})\]: unhandled exception: (?P<what>.{0,160}?)(?= in |$)", "link"
    ),
    _Form(
        _ARM64,
        rf"{_TID}unhandled [\w ]{{1,60}} \((?P<signal>\d\d?)\) at 0x(?P<at>{_HEX}), esr ",
        "link",
    ),
    _Form(_ARM, rf": unhandled page fault \((?P<signal>\d\d?)\) at 0x(?P<at>{_HEX}), ", "link"),
    _Form(_ARM, r" \((?P<tid>\d{1,10})\): (?P<what>undefined instruction): pc=", "link"),
    _Form(_ANY, r"potentially unexpected fatal signal (?P<signal>\d\d?)\.", "link"),
)
_MAY_BEGIN = re.compile(rb"segfault|ip:|nip|unhandled|undefined|unexpected")
# Where a line has no number for its signal. The first that fits counts.
_SIGNALS_BY_WORDS = {
    "SIGBUS": "alignment|stack segment|segment not present",
    "SIGSEGV": "segfault|protection|(translation|permission|access flag) fault|overflow|bounds",
    "SIGILL": "invalid opcode|undefined instruction",
    "SIGFPE": "divide error",
    "SIGTRAP": "int3|debug trap",
}

_MAPPING = re.compile(
    rf" in (?P<name>[^/]{{1,1024}}?)(?: \(deleted\))?"
    rf"\[(?:(?P<offset>{_HEX}),)?(?P<start>{_HEX})\+(?P<size>{_HEX})\]"
)
_THREAD = re.compile(r" PID: (\d{1,10}) Comm: (.{1,15}?) (?:Not tainted|Tainted|Kdump)")
_PC = re.compile(rf"(?:\be?pc ?: |\bNIP: +|\b[RE]IP: (?:00[237]3:)?0x)(?:\[<)?({_HEX})\b(?![+:])")
_LINK = re.compile(rf"(?:\b(?:lr|ra) : |\bLR: )(?:\[<)?({_HEX})\b(?!\+)")
_REPEATED = re.compile(r"\b(?:PC|LR) is at 0x")
_CODE = re.compile(
    r"(?:\[(?P<tid>\d{1,10})\]: c|\bC)ode: (?P<units>[0-9a-fX <>()]{16,}$|Unable to |Bad [RE]IP)"
)
_UNIT = re.compile(r"[<(]?((?:[0-9a-f]{2}){1,4}|X{8})[>)]?")
_PREFIX = re.compile(r".*(?:\] |: |^<\d+>|,[-c+];)")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


class FileMapping(NamedTuple):
    """`app[1957,555c0cb35000+1000]`. In older kernels it lacks the first number.

    Those kernels name the next mapping up if the pc is in none, so it need not hold the pc.
    """

    name: str  # with no folder
    start: int
    size: int
    pc_offset: int | None  # in the file

    def holds(self, address: int) -> bool:
        return self.start <= address < self.start + self.size


class CodeUnit(NamedTuple):
    """One number on a `Code:` line: a byte, a half word or a word, as the processor reads it."""

    distance: int  # from the pc
    size: int
    value: int


@dataclass
class Fault:
    """A report, as far as its lines have come."""

    kernel: Kernel
    last: _Last
    comm: str | None
    tid: int | None
    signal: Signal | None
    pc: int | None
    link: int | None
    failed_to_fetch: bool  # the pc is not in code, though it may be in a file's data
    mapping: FileMapping | None = None
    code: list[CodeUnit] = field(default_factory=list)
    is_whole: bool = False

    def take(self, line: bytes) -> bool:
        """Whether a later line is one that tells of this report's thread or code."""
        text = _text(line)
        if found := _CODE.search(text):
            if found["tid"] and int(found["tid"]) != self.tid:
                return False
            self.code = _code_units(found["units"].split())
            self.is_whole = bool(self.code) or not found["tid"]  # PowerPC's takes two lines
            return True
        if found := _THREAD.search(text):
            if self.tid in (None, int(found[1])):
                self.tid, self.comm = int(found[1]), self.comm or found[2]
            else:  # the registers that follow are another thread's
                self.is_whole = True
            return False
        if not self.mapping and _PREFIX.sub("", text).lstrip().startswith("in "):
            self.mapping = _mapping(f" {text}")  # some kernels break the line there
            return bool(self.mapping)
        pc, link = _PC.search(text), _LINK.search(text)
        if pc and self.pc is None:
            self.pc = int(pc[1], 16)
        if link and self.link is None:
            self.link, self.is_whole = int(link[1], 16), self.last == "link"
        return bool(pc or link or _REPEATED.search(text))

    def repeats(self, earlier: "Fault") -> bool:
        """With `print-fatal-signals`, the kernel reports a fault and then the death by it."""
        return self.kernel is _ANY and (self.tid, self.pc) == (earlier.tid, earlier.pc)

    @property
    def pc_is_in_code(self) -> bool:
        signal = self.signal
        faults_at_pc = signal and signal.name == "SIGSEGV" and signal.address == self.pc
        return not (self.failed_to_fetch or faults_at_pc)


def _text(line: bytes) -> str:
    """dmesg writes a byte that it does not trust as \\xe9, and a web page has no-break spaces."""
    plain = _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), line[:_LONGEST_LINE])
    text = plain.decode(errors="surrogateescape").replace("\xa0", " ")
    return re.sub(r"\x1b\[[0-9;]*m", "", text).rstrip()


def _mapping(text: str) -> FileMapping | None:
    if not (found := _MAPPING.search(text)):
        return None
    offset = int(found["offset"], 16) if found["offset"] else None
    return FileMapping(found["name"], int(found["start"], 16), int(found["size"], 16), offset)


def _code_units(words: list[str]) -> list[CodeUnit]:
    """Of `48 89 <c7> 07` or `4785 (c11c) 8082`, where the marked one is at the pc."""
    marked = next((n for n, word in enumerate(words) if word[0] in "<("), None)
    units = [found[1] for found in map(_UNIT.fullmatch, words) if found]
    if marked is None or len(units) < len(words) or len(set(map(len, units))) > 1:
        return []
    size = len(units[0]) // 2
    known = ((n, unit) for n, unit in enumerate(units) if "X" not in unit)
    return [CodeUnit((n - marked) * size, size, int(unit, 16)) for n, unit in known]


def _signal(number: str | None, what: str, address: int | None) -> Signal | None:
    named = (_NUMBERS[name] for name, words in _SIGNALS_BY_WORDS.items() if re.search(words, what))
    found = int(number) if number else next(named, None)
    return Signal.of(found, code=1, address=address) if found else None


def fault_begun_by(line: bytes) -> Fault | None:
    if not _MAY_BEGIN.search(line, 0, _LONGEST_LINE):
        return None
    text = _text(line)
    for form in _FORMS:
        if found := re.search(form.pattern, text):
            break
    else:
        return None
    fields = {name: value for name, value in found.groupdict().items() if value}
    at, pc, link = (int(fields[key], 16) if key in fields else None for key in ("at", "pc", "link"))
    what, mapping = fields.get("what", ""), _mapping(text[found.end() :])
    comm = _PREFIX.sub("", text[: found.start()])[-_LONGEST_COMM:].strip()
    return Fault(
        kernel=form.kernel,
        last=form.last,
        comm=comm if comm and ("tid" in fields or form.kernel is _ARM) else None,
        tid=int(fields["tid"]) if "tid" in fields else None,
        signal=_signal(fields.get("signal"), what, at),
        pc=pc,
        link=link,
        failed_to_fetch=what.startswith("IABT"),
        mapping=mapping,
        is_whole=form.last == "line" and mapping is not None,
    )
