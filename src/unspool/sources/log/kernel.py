"""What Linux logs of a program that dies of a signal. Each architecture has its own words."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from unspool.arch import kernel_logs as wording
from unspool.arch.kernel_logs import HEX, Kernel, Last
from unspool.stacks import Signal

_LONGEST_LINE = 2048  # the kernel's own have at most 1,024 bytes
_LONGEST_COMM = 15
_MAY_BEGIN = re.compile(wording.MAY_BEGIN)
_PC, _LINK, _REPEATED = map(re.compile, (wording.PC, wording.LINK, wording.REPEATED))
_MAPPING = re.compile(
    rf" in (?P<name>[^/]{{1,1024}}?)(?: \(deleted\))?"
    rf"\[(?:(?P<offset>{HEX}),)?(?P<start>{HEX})\+(?P<size>{HEX})\]"
)
_THREAD = re.compile(r" PID: (\d{1,10}) Comm: (.{1,15}?) (?:Not tainted|Tainted|Kdump)")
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
    pc_offset: int | None  # in the file, of the address that it is given for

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
    last: Last
    comm: str | None
    tid: int | None
    signal: Signal | None
    pc: int | None
    link: int | None
    failed_to_fetch: bool  # the pc is not in code, though it may be in a file's data
    mapping: FileMapping | None = None
    link_mapping: FileMapping | None = None
    code: list[CodeUnit] = field(default_factory=list)
    is_whole: bool = False
    is_of_death: bool = False  # not of a fault: with `print-fatal-signals`, any signal gets one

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
        if self.kernel is wording.ANY:
            self._learn_kernel(text)
        if self.last == "address" and (found := re.search(wording.FAULT_ADDRESS, text)):
            if found[1] and self.signal and self.signal.name in ("SIGSEGV", "SIGBUS"):
                self.signal = self.signal._replace(address=int(found[1], 16))
            self.is_whole = True
            return True
        return self._take_registers(text) or bool(_REPEATED.search(text))

    def _learn_kernel(self, text: str) -> None:
        for form in wording.REGISTER_LINES:
            if re.search(form.pattern, text):
                self.kernel, self.last = form.kernel, form.last
                if self.signal:
                    self.signal = Signal.of(self.signal.number, among=form.kernel.signals)

    def _take_registers(self, text: str) -> bool:
        pc, link = _PC.search(text), _LINK.search(text)
        if pc and self.pc is None:
            self.pc = int(pc[1], 16)
            if self.kernel.maps_link:
                self.mapping = _mapping(text[pc.end() : link.start() if link else None])
        if link and self.link is None:
            self.link, self.is_whole = int(link[1], 16), self.last == "link"
            if self.kernel.maps_link:
                self.link_mapping = _mapping(text[link.end() :])
        return bool(pc or link)

    def repeats(self, earlier: "Fault") -> bool:
        """With `print-fatal-signals`, the kernel reports a fault and then the death by it."""
        is_of_thread = self.tid == earlier.tid or (not earlier.tid and self.comm == earlier.comm)
        return self.is_of_death and is_of_thread and self.pc == earlier.pc

    @property
    def address(self) -> int | None:
        """Of the instruction at the pc."""
        return None if self.pc is None else self.pc & self.kernel.code_mask

    @property
    def pc_is_in_code(self) -> bool:
        signal = self.signal
        faults_at_pc = signal and signal.name == "SIGSEGV" and signal.address == self.address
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


def _signal(kernel: Kernel, number: str | None, what: str, address: int | None) -> Signal | None:
    named = (name for name, words in wording.SIGNALS_BY_WORDS.items() if re.search(words, what))
    found = int(number) if number else kernel.signals.number(next(named, ""))
    return Signal.of(found, code=1, address=address, among=kernel.signals) if found else None


def fault_begun_by(line: bytes) -> Fault | None:
    if not _MAY_BEGIN.search(line, 0, _LONGEST_LINE):
        return None
    text = _text(line)
    for form in wording.FIRST_LINES:
        if found := re.search(form.pattern, text):
            break
    else:
        return None
    fields = {name: value for name, value in found.groupdict().items() if value}
    at, pc, link = (int(fields[key], 16) if key in fields else None for key in ("at", "pc", "link"))
    what, mapping = fields.get("what", ""), _mapping(text[found.end() :])
    comm = fields.get("comm")
    if "tid" in fields or form.follows_comm:
        comm = _PREFIX.sub("", text[: found.start()])[-_LONGEST_COMM:].strip() or None
    return Fault(
        kernel=form.kernel,
        last=form.last,
        comm=comm,
        tid=int(fields["tid"]) if "tid" in fields else None,
        signal=_signal(form.kernel, fields.get("signal"), what, at),
        pc=pc,
        link=link,
        failed_to_fetch=what.startswith("IABT"),
        mapping=mapping,
        is_whole=form.last == "line" and mapping is not None,
        is_of_death=form.kernel is wording.ANY,
    )
