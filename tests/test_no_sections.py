"""Files with no section headers, as sstrip leaves them."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks import referee
from tests.support import LIBC_ROWS, PerfData, build, library, script
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.placing import sstrip
from unspool.binary.elf import ElfFile
from unspool.binary.relocations import Relocations
from unspool.binary.symbols import dynamic_values

_NAMES = [f"shown_{n}" for n in range(40)]
_SOURCE = "static int hidden(int n) { return n + 1; }\n" + "".join(
    f"int {name}(int n) {{ return hidden(n); }}\n" for name in _NAMES
)


@pytest.mark.parametrize("style", ["sysv", "gnu"])
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_exported_functions_have_their_names(row: str, style: str, tmp_path: Path) -> None:
    program = build(row, tmp_path, _SOURCE, f"-O0 -shared -fPIC -Wl,--hash-style={style}")
    recording = PerfData.of(program)
    for name in (*_NAMES, "hidden"):
        recording.sample(program[name] + 4)
    sstrip(program.file)
    stacks = recording.unwind("--sysroot", program.sysroot)
    assert [stack.functions[0] for stack in stacks] == [*_NAMES, None]
    assert {stack.column("function_offset")[0] for stack in stacks} == {4}


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_every_symbol_and_relocation_of_the_c_library_is_found(row: str, tmp_path: Path) -> None:
    original, copy = library(row, "libc.so.6"), tmp_path / "libc"
    copy.write_bytes(original.read_bytes())
    sstrip(copy)
    elf = ElfFile.open(copy)
    with original.open("rb") as file:
        theirs = ELFFile(file)
        count = theirs.get_section_by_name(".dynsym").num_symbols()
        tables = [*theirs.iter_sections("SHT_RELA"), *theirs.iter_sections("SHT_REL")]
        places = {entry["r_offset"] for table in tables for entry in table.iter_relocations()}
    assert sum(map(len, dynamic_values(elf).values())) == count
    assert set(Relocations(elf).addresses()) == places


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(2)
def test_a_whole_system_is_unwound_exactly(row: str, lazy: bool, tmp_path: Path) -> None:
    case = stepped("chain.c", row, lazy=lazy)
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path, "full")
    for module in case.modules:
        sstrip(sysroot / module.path[1:])
    stacks = script(perf_data, "--sysroot", sysroot)
    assert_exact([Unwound(*pair) for pair in zip(samples, stacks, strict=True)])
    assert "__libc_start_main" in stacks[-1].functions
