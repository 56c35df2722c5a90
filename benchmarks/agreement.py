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
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from benchmarks.measuring import UNSPOOL, Command
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.recording.toolchain import TARGETS

TARGET = 99.9
_ARGS_SIZE = 0x2E  # it changes no row, and pyelftools refuses it
_POWER = 1, list(range(14, 32))
# DWARF's numbers, from each psABI: of the stack pointer, and of the saved general registers.
# ARM is not here, as its tables hold only at calls.
_COLUMNS = {
    "x86_64": (7, [3, 6, 12, 13, 14, 15]),
    "i386": (4, [3, 5, 6, 7]),
    "aarch64": (31, list(range(19, 30))),
    "ppc32": _POWER,
    "ppc64": _POWER,
    "ppc64le": _POWER,
    "riscv64": (2, [8, 9, *range(18, 28)]),
    "mips": (29, [*range(16, 24), 30]),
    "mips64el": (29, [*range(16, 24), 28, 30]),
}
_LINE = re.compile(r"^ *([0-9a-f]+):\t(.+)$", re.M)
_CALL = re.compile(r"(call|bl|blr|jalr?|bal) |bctrl")
_LEAVES = re.compile(r"(notrack )?(jmp|b|br|j|jr) |(repz )?ret|(blr|bctr)$")
_PADDING = re.compile(
    r"((data16|cs) )*nop.*|xchg %ax,%ax|lea 0x0\((%e.i)(,%eiz,1)?\),\3|ori r2,r2,0"
)
_MOVES_SP = re.compile(r"push|pop|leave|.*,%[er]sp$|.*\]!|.*\[sp\], |st[wd]ux? r1,|\S+ (sp|r1),")
_AGREEING = "identical", "equivalent"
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


class Miss(NamedTuple):
    address: int
    theirs: Row
    ours: Row | None


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    misses: dict[int, list[Miss]] = field(default_factory=dict)  # by function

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
    """Their text by address."""
    command: Command = [f"{TARGETS[row].triple}-objdump", "-dz", "--no-show-raw-insn", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {int(at, 16): " ".join(text.split()) for at, text in _LINE.findall(listing)}


def _can_run(addresses: list[int], texts: dict[int, str], slot: int) -> Iterator[int]:
    """Not data, nor the padding after a jump, nor the traceback table that ends a function."""
    has_left = False
    for address in addresses:
        if (text := texts[address]) == ".long 0x0":
            return
        if not (text.startswith(".") or (has_left and _PADDING.fullmatch(text))):
            has_left = bool(_LEAVES.match(texts.get(address - slot, "")))
            yield address


class _Pair:
    """One of the compiler's functions, beside our tables."""

    def __init__(self, row: str, theirs: Function, texts: list[str]) -> None:
        self._theirs, (self._sp, self._saved) = theirs, _COLUMNS[row]
        self._moves_of_sp = sum(bool(_MOVES_SP.match(text)) for text in texts)

    def verdict(self, theirs: Row, ours: Row | None, at_call: bool) -> str:
        if ours is None or ours == theirs:
            return "identical" if ours else "hole"
        if ours.cfa != theirs.cfa and not self._is_same_cfa(theirs, ours):
            return "different"
        for n, (one, other) in enumerate(zip(theirs.registers, ours.registers, strict=True)):
            if one != other and (at_call or not self._can_be_in_both(n, one, other)):
                return "different"
        return "equivalent"

    def _can_be_in_both(self, n: int, theirs: Where, ours: Where) -> bool:
        """A value is in a register and in its slot from its save on, and again once restored."""
        kinds = {theirs[0], ours[0]}
        is_its_place = ours == _IN_PLACE or any(
            row.registers[n] == ours for row in self._theirs.rows
        )
        return (
            is_its_place and kinds != {"OFFSET"} and kinds <= {"OFFSET", "REGISTER", "SAME_VALUE"}
        )

    def _is_same_cfa(self, theirs: Row, ours: Row) -> bool:
        """By another register, as the compiler itself has it elsewhere, while that still holds."""
        base = ours.cfa[0]
        if base == theirs.cfa[0] or all(row.cfa != ours.cfa for row in self._theirs.rows):
            return False
        if base == self._sp:  # once to build the frame, and at most once to drop it
            return self._moves_of_sp <= 2 and ours.cfa[1] != 0
        return base in self._saved and theirs.registers[1 + self._saved.index(base)] != _IN_PLACE


def compare(library: Path, row: str, folder: Path) -> Tally:
    bare, written = folder / "bare", folder / "written"
    bare.write_bytes(degrade(library.read_bytes(), "bare").data)
    subprocess.run([UNSPOOL, "tables", bare, "-o", written], check=True, capture_output=True)
    ours, texts = read_tables(written, row, eh=False), _instructions(library, row)
    our_starts, addresses, tally = [each.starts[0] for each in ours], sorted(texts), Tally()
    slot = 4 if row.startswith("mips") else 0  # a call or a jump takes effect in its delay slot
    for theirs in read_tables(library, row, eh=True):
        start = theirs.starts[0]
        inside = addresses[bisect_left(addresses, start) : bisect_left(addresses, theirs.end)]
        running = list(_can_run(inside, texts, slot))
        pair = _Pair(row, theirs, [texts[address] for address in running])
        for address in running:
            function = ours[bisect_right(our_starts, address) - 1]
            found = function.at(address) if function.starts[0] <= address < function.end else None
            stated = theirs.at(address)
            at_call = bool(_CALL.match(texts.get(address - slot, "")))
            verdict = pair.verdict(stated, found, at_call)
            tally.counts[verdict] += 1
            if verdict not in _AGREEING:
                tally.misses.setdefault(start, []).append(Miss(address, stated, found))
    return tally


def show(row: Row | None) -> str:
    if row is None:
        return "nothing"
    places = ("-" if where == _IN_PLACE else str(where[1] or where[0]) for where in row.registers)
    return f"cfa {row.cfa}, saved {' '.join(places)}"


def library_of(row: str, name: str) -> Path:
    finding = [f"{TARGETS[row].triple}-gcc", f"-print-file-name={name}"]
    return Path(subprocess.check_output(finding, text=True).strip())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement")
    parser.add_argument("--arch", nargs="+", choices=_COLUMNS, default=list(_COLUMNS))
    parser.add_argument("--library", nargs="+", default=["libc.so.6", "libstdc++.so.6"])
    parser.add_argument("--show-misses", type=int, default=0, metavar="N", help="of N functions")
    options, is_short = parser.parse_args(), False
    print(f"{'row':8} {'library':15} instructions  agree%  identical%  holes%")
    for row, name in product(options.arch, options.library):
        with tempfile.TemporaryDirectory() as folder:
            tally = compare(library_of(row, name), row, Path(folder))
        agreeing = tally.percent(*_AGREEING)
        shares = f"{agreeing:7.3f} {tally.percent('identical'):11.1f} {tally.percent('hole'):7.3f}"
        print(f"{row:8} {name:15} {tally.counts.total():12,} {shares}", flush=True)
        for misses in sorted(tally.misses.values(), key=len, reverse=True)[: options.show_misses]:
            address, theirs, ours = misses[0]
            print(f"  {len(misses)} from {address:x}: {show(theirs)}; ours {show(ours)}")
        is_short |= agreeing < TARGET
    return is_short


if __name__ == "__main__":
    sys.exit(main())
