"""The lines above a tombstone's or a sanitizer's frames, which say whose they are."""

import re
from typing import NamedTuple

from unspool.arch.signals import USUAL
from unspool.stacks import Signal

_LONGEST_LINE = 4096
_NUMBERS = {name.removeprefix("SIG"): number for number, name in USUAL.names.items()}
_NUMBERS["stack-overflow"] = _NUMBERS["SEGV"]

_MAY_MATTER = re.compile(r">>>|\(SIG|Sanitizer|Fuzzer|leak|runtime|by thread|SUMMARY|---|\*\*\*")
_THREAD = re.compile(
    r"\bpid: (?P<pid>\d{1,10}),(?: ppid: \d+,)? tid: (?P<tid>\d{1,10}), "
    r"name: (?P<comm>.{0,64}?) +>>>"
)
_SIGNAL = re.compile(
    r"(?<!Fatal )\bsignal (?P<number>\d\d?) \((?P<name>SIG\w+)\), code (?P<code>-?\d{1,9})"
    r"(?:.{0,120}? fault addr (?:0x)?(?P<address>[0-9a-f]{1,16}))?"
)
_ERROR = re.compile(
    r"(?:==(?P<pid>\d{1,10})== *)?(?:ERROR|WARNING): (?:\w{1,30}Sanitizer|libFuzzer): (?P<what>\S+)"
    r"(?: on (?:unknown )?address 0x(?P<address>[0-9a-f]{1,16}))?"
)
_PID = re.compile(r"\(pid=(\d{1,10})\)")
_LEAK = re.compile(r"(?:Direct|Indirect) leak of \d")
_OTHER_THREAD, _HISTORY, _END = "--- --- --- ---", "allocated by thread ", "*** *** *** ***"
# syslog's "app[412]: ", logcat's "12:00:01.123  412  412 F " and "F/DEBUG ( 412): ", and Compose's.
_WRITER = re.compile(
    r"\[(\d+)\]: |:\d\d\.\d+ +(\d+)[ -]+\d+[ /]|\b[VDIWEFA]/[\w.]+ *\( *(\d+)\): |^([\w.-]+) +\| "
)
_LONGEST_PREFIX = 120


class Heading(NamedTuple):
    """What is known of the frames that come next."""

    line: int | None = None  # its number
    pid: int | None = None
    tid: int | None = None
    comm: str | None = None
    signal: Signal | None = None
    has_history: bool = False  # any stacks after the first only explain it
    is_bystander: bool = False  # a tombstone's other threads
    is_history: bool = False  # where memory was allocated or freed, or a thread was made

    def after_its_stack(self) -> "Heading":
        return self._replace(is_history=True) if self.has_history else Heading()


def writer_of(text: str) -> str:
    """The process that a line's prefix names, if any, since two can report at once."""
    found = _WRITER.search(text, 0, _LONGEST_PREFIX)
    return "".join(found.groups("")) if found else ""


def heading_after(before: Heading, text: str, line: int) -> Heading | None:
    """None if the line changes nothing."""
    text = text[:_LONGEST_LINE]
    if not _MAY_MATTER.search(text):
        return None
    if found := _THREAD.search(text):
        pid, tid = int(found["pid"]), int(found["tid"])
        return Heading(line, pid, tid, found["comm"], is_bystander=before.is_bystander)
    if found := _SIGNAL.search(text):
        number = int(found["number"])
        # The name counts, as architectures differ in their numbers.
        named = USUAL._replace(names={number: found["name"]})
        among = named if USUAL.number(found["name"]) else USUAL
        signal = Signal.of(number, int(found["code"]), _address(found), among=among)
        return before._replace(line=before.line or line, signal=signal)
    if found := _ERROR.search(text):
        process = found["pid"] or next(iter(_PID.findall(text)), None)
        usual = _NUMBERS.get(found["what"])
        return Heading(
            line,
            int(process) if process else None,
            signal=Signal.of(usual, code=1, address=_address(found)) if usual else None,
            has_history=True,
        )
    if _LEAK.search(text):
        return Heading(line, before.pid, has_history=True)
    if ": runtime error: " in text and "panic: " not in text:  # Go has the same words
        return Heading(line)
    if _OTHER_THREAD in text:
        return Heading(is_bystander=True)
    if _HISTORY in text:
        return before._replace(is_history=True)
    return Heading() if _END in text or "SUMMARY: " in text else None


def _address(found: re.Match[str]) -> int | None:
    return int(found["address"], 16) if found["address"] else None
