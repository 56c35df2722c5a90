"""Holds what `unspool tables` writes to the compiler's own: python -m benchmarks.agreement.

A library loses its tables and symbols, and unspool writes new ones. pyelftools reads both, and they
are compared at each instruction that objdump shows within the compiler's FDEs. docs/accuracy.md
says what counts as agreeing. The exit status is 1 if a library is under the target.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from benchmarks.measuring import UNSPOOL
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording.toolchain import TARGETS

TARGET = 99.9
_ARGS_SIZE = 0x2E  # it changes no row, and pyelftools refuses it
_POWER = (1, 31), range(14, 32)
# DWARF's numbers, from each psABI: of the stack and frame pointers, and of the saved registers.
# ARM is not here, as its tables hold only at calls.
_COLUMNS = {
    "x86_64": ((7, 6), (3, 6, 12, 13, 14, 15)),
    "i386": ((4, 5), (3, 5, 6, 7)),
    "aarch64": ((31, 29), range(19, 30)),
    "ppc32": _POWER,
    "ppc64": _POWER,
    "ppc64le": _POWER,
    "riscv64": ((2, 8), (8, 9, *range(18, 28))),
}
_LINE = re.compile(r"^ *([0-9a-f]+):\t(\S+)(.*)$", re.M)
_CALL = re.compile(r"call|bl|blr?|bctrl|jalr?")
# breg sp; breg pc; lit15; and; lit; ge; lit; shl; plus
_PLT, _BREG_0, _LITERAL_0 = re.compile(rb"(.)(.).\0\x3f\x1a(.)\x2a(.)\x24\x22", re.S), 0x70, 0x30
_IN_PLACE = ("SAME_VALUE", None)

Where = tuple[str, Any]


class Row(NamedTuple):
    cfa: tuple[Any, Any]  # a register and an offset; or None and an expression
    registers: tuple[Where, ...]  # the return address, and then the saved registers


class Function(NamedTuple):
    end: int
    starts: list[int]
    rows: list[Row]

    def at(self, address: int) -> Row:
        return _in_plt(self.rows[bisect_right(self.starts, address) - 1], address)


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    misses: dict[int, list[str]] = field(default_factory=dict)  # by function

    def percent(self, *verdicts: str) -> float:
        return 100 * sum(self.counts[each] for each in verdicts) / self.counts.total()


def _where(rule: Any) -> Where:
    if rule is None:
        return _IN_PLACE
    return rule.type, bytes(rule.arg) if isinstance(rule.arg, list) else rule.arg


def _in_plt(row: Row, address: int) -> Row:
    """A linker's one expression for all of x86's PLT: a word more once a stub has pushed."""
    if match := row.cfa[0] is None and _PLT.fullmatch(row.cfa[1]):
        register, offset, pushed_at, shift = (group[0] for group in match.groups())
        has_pushed = address & 15 >= pushed_at - _LITERAL_0
        return row._replace(cfa=(register - _BREG_0, offset + (has_pushed << shift - _LITERAL_0)))
    return row


def read_tables(path: Path, row: str, eh: bool) -> list[Function]:
    with path.open("rb") as file:
        dwarf = ELFFile(file).get_dwarf_info(follow_links=False, relocate_dwarf_sections=False)
        entries = dwarf.EH_CFI_entries() if eh else dwarf.CFI_entries()
    found = []
    for fde in (each for each in entries if isinstance(each, FDE)):
        fde.instructions = [each for each in fde.instructions if each.opcode != _ARGS_SIZE]
        columns = fde.cie["return_address_register"], *_COLUMNS[row][1]
        lines = fde.get_decoded().table
        rows = [
            Row(
                (None, bytes(cfa.expr)) if (cfa := line["cfa"]).expr else (cfa.reg, cfa.offset),
                tuple(_where(line.get(column)) for column in columns),
            )
            for line in lines
        ]
        if rows:
            end = fde["initial_location"] + fde["address_range"]
            found.append(Function(end, [line["pc"] for line in lines], rows))
    return sorted(found, key=lambda function: function.starts[0])


def _instructions(path: Path, row: str) -> dict[int, str]:
    """Their text by address. A traceback table, which follows PowerPC's functions, is data."""
    command = [f"{TARGETS[row].triple}-objdump", "-dz", "--no-show-raw-insn", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {int(at, 16): name + operands for at, name, operands in _LINE.findall(listing)}


def _code_of(addresses: list[int], texts: dict[int, str]) -> Iterator[int]:
    for address in addresses:
        if texts[address] == ".long 0x0":
            return
        yield address


def _verdict(theirs: Row, ours: Row, their_function: Function, our_function: Function, at_call: bool) -> str:
    if ours == theirs:
        return "identical"
    pointer = 1 + _SAVED.index(ours.cfa[0]) if ours.cfa[0] in _SAVED else None
    if ours.cfa != theirs.cfa and not (pointer and theirs.registers[pointer] != _IN_PLACE and ours.cfa[0] != theirs.cfa[0] and any(r.cfa == ours.cfa for r in their_function.rows)):
        return "cfa-base" if ours.cfa[0] != theirs.cfa[0] else "cfa"
    for n, (one, other) in enumerate(zip(theirs.registers, ours.registers, strict=True)):
        if one != other:
            if n == 0 and "UNDEFINED" in (one[0], other[0]):
                return "ra-undefined"
            is_known = any(row.registers[n] == other for row in their_function.rows) or other == _IN_PLACE
            if not is_known:
                return "other-place"
            if at_call:
                return "at-call"
    return "equivalent"


def compare(library: Path, row: str, folder: Path) -> Tally:
    global _SAVED; _SAVED = list(_COLUMNS[row][1])
    bare, written = folder / "bare", folder / "written"
    bare.write_bytes(degrade(library.read_bytes(), "bare").data)
    subprocess.run([UNSPOOL, "tables", bare, "-o", written], check=True, capture_output=True)
    ours, texts = read_tables(written, row, eh=False), _instructions(library, row)
    our_starts, addresses, tally = [each.starts[0] for each in ours], sorted(texts), Tally()
    for theirs in read_tables(library, row, eh=True):
        start = theirs.starts[0]
        inside = addresses[bisect_left(addresses, start) : bisect_left(addresses, theirs.end)]
        for address in _code_of(inside, texts):
            function = ours[bisect_right(our_starts, address) - 1]
            found = function.at(address) if function.starts[0] <= address < function.end else None
            at_call = bool(_CALL.fullmatch(texts[address].split()[0])) and texts[address] != "blr"
            verdict = _verdict(theirs.at(address), found, theirs, function, at_call) if found else "hole"
            tally.counts[verdict] += 1
            if verdict not in ("identical", "equivalent"):
                tally.misses.setdefault((verdict, start), []).append(f"{address:x} {texts[address][:30]} | {show(theirs.at(address))} | {found and show(found)}")
    return tally

def show(row):
    return f"{row.cfa} " + " ".join("-" if w == _IN_PLACE else f"{w[0][0]}{w[1]}" if w[0]!="OFFSET" else str(w[1]) for w in row.registers)

def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement")
    parser.add_argument("--arch", nargs="+", choices=_COLUMNS, default=list(_COLUMNS))
    parser.add_argument("--library", nargs="+", default=["libc.so.6", "libstdc++.so.6"])
    parser.add_argument("--show-misses", type=int, default=0, metavar="N", help="the N worst functions")
    options, status = parser.parse_args(), 0
    for row in options.arch:
        for name in options.library:
            finding = [f"{TARGETS[row].triple}-gcc", f"-print-file-name={name}"]
            library = Path(subprocess.check_output(finding, text=True).strip())
            with tempfile.TemporaryDirectory() as folder:
                tally = compare(library, row, Path(folder))
            agreeing = tally.percent("identical", "equivalent")
            print(row, name, tally.counts.total(), f"{agreeing:.3f}", dict(tally.counts), flush=True)
            worst = sorted(tally.misses.items(), key=lambda item: -len(item[1]))
            for (verdict, start), misses in worst[: options.show_misses]:
                print(f"  {verdict} {start:x} x{len(misses)}: {misses[0]}")
            status |= agreeing < TARGET
    return status


if __name__ == "__main__":
    sys.exit(main())
