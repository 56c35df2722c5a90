"""ARM's exception tables, against the EHABI's section 10.3 and readelf."""

import re
from pathlib import Path

import pytest

from tests.support import STACK, PerfData, binutil, library, output
from tests.support.chain import JUNK, chain, marks
from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.rule import Location
from unspool.table.exidx import Exidx

# The opcodes, and the word of the stack that holds the return address. "84 00" pops lr.
# r7 points at word 20, and word 150 at word 160.
OPCODES = {
    "84 00": 0,
    "02 84 00": 3,
    "3f 84 00": 64,
    "05 41 84 00": 4,
    "84 0b": 3,
    "88 01": 1,  # pops pc
    "8c 00": 1,  # pc counts, not lr
    "97 84 00": 20,
    "97 41 84 00": 18,
    "a2 84 00": 3,
    "ab": 4,
    "af": 8,
    "84 00 b0 02 84 00": 0,
    "b1 0d 84 00": 3,
    "b2 02 84 00": 131,
    "b2 80 00 84 00": 129,
    "b2 15 82 00 84 00": 160,  # pops sp
    "b2 15 80 08 97 84 00": 160,  # pops r7, then moves it to vsp
    "b3 12 84 00": 7,
    "b9 84 00": 5,
    "c1 84 00": 4,
    "c6 21 84 00": 4,
    "c7 05 84 00": 2,
    "c8 01 84 00": 4,
    "c9 83 84 00": 8,
    "d2 84 00": 6,
    "00 00 00 00 00 00 00 00 00 00 84 00": 10,
}
REFUSED = ("80 00", "9d", "9f", "b1 00", "b1 10", "b6", "ca", "d8", "ff")


def _function(number: int, directives: str) -> str:
    return f"""
        func case{number}; .fnstart; {directives}
        bl bare; case{number}_return: udf #0
        .fnend; endfunc case{number}
    """


def _raw(opcodes: str) -> str:
    return f".unwind_raw 0, {str(list(bytes.fromhex(opcodes)))[1:-1]}"


def _callers(row: str, folder: Path, tables: list[str]) -> list[list[int]]:
    """For each table, the words of the stack that it gave as return addresses."""
    personalities = "".join(f"func __aeabi_unwind_cpp_pr{n}; udf #0\n" for n in range(3))
    functions = "".join(_function(n, table) for n, table in enumerate(tables))
    program = chain(row, folder, personalities + functions)
    recording, words = PerfData.of(program), marks(program)
    words[150] = STACK + 4 * 160
    for n in range(len(tables)):
        registers = {"link": program.pointer(f"case{n}_return"), "r7": STACK + 80, "r11": JUNK}
        recording.sample(program["bare"], words, registers)
    found = []
    for n, stack in enumerate(
        recording.unwind("--sysroot", program.sysroot, "--methods=cfi,exidx")
    ):
        assert stack.functions[:2] == ["bare", f"case{n}"]
        steps = zip(stack.addresses, stack.column("method"), strict=True)
        found.append([words.index(at | (row == "thumb")) for at, by in steps if by == "exidx"])
    return found


@pytest.mark.parametrize("row", ["arm", "thumb"])
def test_each_opcode(row: str, tmp_path: Path) -> None:
    found = _callers(row, tmp_path, list(map(_raw, OPCODES)))
    assert dict(zip(OPCODES, found, strict=True)) == {op: [word] for op, word in OPCODES.items()}


def test_opcodes_after_each_personality_routine(tmp_path: Path) -> None:
    personalities = (".personalityindex 1", ".personalityindex 2", ".personality bare")
    tables = [f"{personality}; {_raw('00 00 00 00 00 84 00')}" for personality in personalities]
    assert _callers("arm", tmp_path, tables) == [[5]] * 3


def test_refusals_and_spare_opcodes_give_no_frame(tmp_path: Path) -> None:
    tables = [".cantunwind", *(_raw(f"{opcodes} 84 00") for opcodes in REFUSED)]
    assert _callers("arm", tmp_path, tables) == [[]] * len(tables)


def _as_readelf_has_it(entry: str) -> tuple[Location, dict[int, Location]]:
    """The caller's sp, and where each register was saved."""
    base, offset, saved = 13, 0, {}
    for step in re.findall(r"^  (?:0x\w\w )+ *(.*)", entry, re.M):
        if moved := re.fullmatch(r"vsp = vsp (.) (\d+)", step):
            offset += int(moved[1] + moved[2])
        elif copied := re.fullmatch(r"vsp = r(\d+)", step):
            base, offset = int(copied[1]), 0
        elif floats := re.fullmatch(r"pop \{D(\d+)(?:-D(\d+))?\}", step):
            offset += 8 * (int(floats[2] or floats[1]) - int(floats[1]) + 1)
        elif step != "finish":
            assert step.startswith("pop {r"), step
            for register in re.findall(r"\d+", step):
                saved[int(register)], offset = Location(base, offset, load=True), offset + 4
    return Location(base, offset), saved


def test_a_whole_library_against_readelf() -> None:
    path = library("arm", "libstdc++.so.6")
    elf = ElfFile.open(path)
    table, compared = Exidx(Binary(elf, elf.arch)), 0
    for entry in output(binutil("arm", "readelf"), "--unwind", path).split("\n\n0x")[1:]:
        rule = table.rule(int(re.match(r"\w+", entry)[0], 16))
        if "[cantunwind]" in entry:
            assert rule is None
        elif "Compact model" in entry:  # in a stripped file, readelf decodes no others
            cfa, saved = _as_readelf_has_it(entry)
            assert (rule.cfa, rule.return_address) == (cfa, saved.pop(14, Location(14))), entry
            assert dict(rule.saved) == saved, entry
            compared += 1
    assert compared > 500
