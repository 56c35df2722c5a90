"""Whole functions as instructions, against `objdump -d` of the same file with its symbols."""

import ctypes
import os
import random
import re
import struct
from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, ROWS, assemble, build, library, output, require
from tests.support.listed import LEVELS, at_level, functions_of, listed_program
from tests.support.objdump import Dumped, dumped, respelled
from tests.support.running import SOURCES
from unspool import limits
from unspool.analysis.listing import Line
from unspool.annotation.instructions import function_listing
from unspool.annotation.uses import uses_of
from unspool.arch.instruction import Flow
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place

_OWN = re.findall(r"^KEPT .*?(\w+)\([^(]", (SOURCES / "listed.c").read_text(), re.M)
_PADDING = re.compile(r"(data16 |cs )*nop|xchg %ax,%ax|lea 0x0\(%esi.*|int3")
# How objdump labels PowerPC's stubs and entries, and a symbol's version.
_DECORATION = re.compile(r"^[0-9a-f]{8}.*\.plt_\w+\.|^\.|@.*|\+0x\w+$")
_NEWEST = {
    "x86_64": "-march=sapphirerapids -mprefer-vector-width=512",
    "i386": "-march=haswell",
    "arm": "-mcpu=cortex-a15 -mfpu=neon-vfpv4",
    "thumb": "-mcpu=cortex-a15 -mfpu=neon-vfpv4",
    "aarch64": "-march=armv9-a",
    "ppc32": "-mcpu=7450 -maltivec",
    "ppc64": "-mcpu=power9",
    "ppc64le": "-mcpu=power10",
    "riscv64": "-march=rv64gc_zba_zbb_zbs",
    "riscv32": "-march=rv32imafdc_zba_zbb_zbs",
    "mips": "-march=74kc -mdspr2",
    "mipsel": "-march=mips32r5 -mmsa -mfp64",
    "mips16": "-march=24kc",
    "mips64el": "-march=octeon2",
}


def _opened(file: Path) -> AnalysedBinary:
    elf = ElfFile.open(file)
    return AnalysedBinary(elf, elf.arch, path=str(file))


def _differences(lines: list[Line], theirs: dict[int, Dumped]) -> list[tuple[Line, Dumped | None]]:
    """Among the instructions."""
    return [
        (line, other)
        for line in lines
        if not line.is_data
        if not (other := theirs.get(line.address))
        or (line.code, respelled(line.text)) != (other.code, respelled(other.text))
    ]


def _assert_agrees(
    row: str, lines: list[Line], theirs: dict[int, Dumped], extent: range, has_names: bool
) -> None:
    assert not _differences(lines, theirs)
    ends = [line.address + len(line.code) for line in lines]
    assert [line.address for line in lines] == [extent.start, *ends[:-1]]
    assert ends[-1] <= extent.stop

    # PowerPC has no mapping symbols, so objdump takes some of its data for instructions.
    code = {line.address for line in lines if not line.is_data}
    if not row.startswith("ppc64"):
        inside = {at: theirs[at].text for at in extent if at in theirs}
        assert not [at for at in code if inside[at].startswith(".")]
        left_out = [text for at, text in inside.items() if at not in code]
        assert all(text.startswith(".") or _PADDING.match(text) for text in left_out)
    else:
        rest = [theirs[at].text for at in range(ends[-1], extent.stop, 4)]
        working = (text for text in rest if not re.match("nop|ld r2,", text))  # after `abort`
        assert next(working, ".long 0x0") == ".long 0x0"

    for line in lines:
        other = theirs.get(line.address)
        if line.is_data or other.address is None or re.match("adr|ldr|l[aw] ", line.text):
            continue
        assert line.flow in (Flow.CALL, Flow.JUMP)
        assert line.jump == (other.address if line.flow is Flow.JUMP else None)
        if line.jump in extent:
            assert line.target is None
        elif has_names or "plt" in other.label:
            assert _DECORATION.sub("", line.target) == _DECORATION.sub("", other.label)


def _assert_program_agrees(row: str, flags: str, folder: Path) -> None:
    file = listed_program(row, folder, flags).file
    theirs, functions = dumped(row, file), functions_of(file)
    for level in LEVELS:
        binary = at_level(row, file, level, folder)
        for name in ("main", *_OWN):
            lines = function_listing(binary, functions[name].start)
            # With nothing to part them, the linker's own code counts to the function before it.
            while level == "bare" and lines[-1].address >= functions[name].stop:
                if not (line := lines.pop()).is_data and not _PADDING.match(line.text):
                    place = Place(line.address, interrupted=True)
                    assert binary.names.function_at(place).start == functions[name].start
            _assert_agrees(row, lines, theirs, functions[name], has_names=level == "symbols")


@pytest.mark.parametrize("row", ROWS)
def test_with_symbols_and_without(row: str, tmp_path: Path) -> None:
    assert len(_OWN) == 14
    _assert_program_agrees(row, "-O2", tmp_path)


@pytest.mark.parametrize("flags", ["-O0", "-Os", "-O3 -fno-pie -no-pie"])
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.test_all
def test_other_ways_to_build(row: str, flags: str, tmp_path: Path) -> None:
    _assert_program_agrees(row, flags, tmp_path)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(2)
def test_vectors_and_other_extensions(row: str, tmp_path: Path) -> None:
    flags = f"-O3 -ffast-math {_NEWEST[row]} -nostdlib -static"
    flags += " -Wl,-e,0,--unresolved-symbols=ignore-all"
    file = build(row, tmp_path, (SOURCES / "arithmetic.c").read_text(), flags).file
    binary, theirs = _opened(file), dumped(row, file)
    starts = {extent.start for extent in functions_of(file).values()}
    lines = [line for start in starts for line in function_listing(binary, start)]
    assert len(lines) > 500 and not _differences(lines, theirs)


@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6"])
@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row not in ("arm", "thumb")])
@pytest.mark.test_all
def test_what_the_c_library_exports(row: str, name: str) -> None:
    """ARM's is left out: it has no mapping symbols, without which objdump loses its way."""
    file = library(row, name)
    binary, theirs = _opened(file), dumped(row, file)
    starts = {extent.start for extent in functions_of(file).values()}
    lines = [line for start in starts for line in function_listing(binary, start)]
    assert len(lines) > 10_000
    assert len(_differences(lines, theirs)) < len(lines) / 500  # objdump joins `fwait` to the next


@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
def test_a_cold_part_is_listed_apart(row: str, tmp_path: Path) -> None:
    file = listed_program(row, tmp_path, "-O2 -freorder-blocks-and-partition").file
    functions, binary = functions_of(file), _opened(file)
    hot, cold = functions["has_a_cold_part"], functions["has_a_cold_part.cold"]
    lines = function_listing(binary, cold.start)
    _assert_agrees(row, lines, dumped(row, file), cold, has_names=True)
    assert [line.target for line in lines if line.target] == ["gives_up"]
    leaving = [line for line in function_listing(binary, hot.start) if line.jump == cold.start]
    assert [line.target for line in leaving] == ["has_a_cold_part.cold"]


@pytest.mark.parametrize("row", ["x86_64", "i386", "arm", "aarch64", "riscv64"])
@pytest.mark.rows_take_turns(2)
def test_a_stub_and_the_header_of_the_plt(row: str, tmp_path: Path) -> None:
    program = listed_program(row, tmp_path, "-O2")
    theirs, binary = dumped(row, program.file), _opened(program.file)
    stubs = sorted({d.address for d in theirs.values() if re.fullmatch(r"\w+@plt", d.label or "")})
    header = program.elf.get_section_by_name(".plt")["sh_addr"]
    for start in (header, *stubs):
        lines = function_listing(binary, start)
        assert not _differences(lines, theirs)
        assert lines[0].address == start and any(line.flow for line in lines)
        assert not {line.address for line in lines[1:]} & set(stubs)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_a_symbol_with_no_size_ends_before_its_padding(row: str, tmp_path: Path) -> None:
    back = {"arm": "bx lr", "thumb": "bx lr"}.get(row, "blr" if "ppc" in row else "ret")
    back = "jrc $31" if row == "mips16" else "jr $31; nop" if "mips" in row else back
    source = f".balign 32; first: nop; {back}; .balign 32; second: {back}"
    source = ".set noreorder\n" * ("mips" in row) + source
    source = ".thumb_func\n" * (row == "thumb") + source
    program = assemble(row, tmp_path, source)
    lines = function_listing(_opened(program.file), program.symbols["first"] & ~1)
    mnemonics = [each.split()[0] for each in back.split(";")]
    assert [line.text.split()[0] for line in lines] == ["nop", *mnemonics]
    assert lines[1].flow is Flow.RETURN


def test_a_sample_after_a_prefix_has_a_line_of_its_own(tmp_path: Path) -> None:
    source = "func f; je within; lock; within: cmpxchg %esi,(%rdi); ret; endfunc f; after: ud2"
    program = assemble("x86_64", tmp_path, source)
    binary, (start, within, after) = (
        _opened(program.file),
        map(program.symbols.get, ("f", "within", "after")),
    )
    assert function_listing(binary, start)[1].text == "lock cmpxchg %esi,(%rdi)"
    texts = [line.text for line in function_listing(binary, start, [start, within, after])]
    assert texts == [f"je {within:#x}", "lock", "cmpxchg %esi,(%rdi)", "ret", "ud2"]


def test_a_sample_in_what_is_marked_as_data(tmp_path: Path) -> None:
    source = "func f; nop; raw: .word 0xe2800001, 0x12345678; bx lr; endfunc f"
    program = assemble("arm", tmp_path, source)
    lines = function_listing(_opened(program.file), program.symbols["f"], [program.symbols["raw"]])
    assert [(line.text, line.is_data) for line in lines[1:]] == [
        ("add r0, r0, #1", False),
        (".word 0x12345678", True),
        ("bx lr", False),
    ]


def test_a_call_through_the_got_of_i386_is_named(tmp_path: Path) -> None:
    program = listed_program("i386", tmp_path, "-O2 -fno-plt")
    lines = function_listing(_opened(program.file), program.symbols["in_order"])
    named = [line.target for line in lines if line.text.startswith("call *")]
    assert named == ["printf@got", "getenv@got", "printf@got", "printf@got"]


_THROUGH_THE_GOT = """
    .set noreorder; .abicalls
    func f
    .cpload $25
    addiu $sp, -40; sw $31, 36($sp); .cprestore 16
    lw $2, %call16(puts)($28); sw $2, 24($sp)
    lw $2, %call16(rand)($28); beqz $4, 1f; sw $2, 28($sp)
    lw $2, %call16(atoi)($28); sw $2, 28($sp)
1:  lw $25, 24($sp); jalr $25; nop
    lw $25, 28($sp); jalr $25; nop
    lw $28, 16($sp); beqz $2, 2f; lw $25, %call16(perror)($28)
    lw $25, %call16(printf)($28)
2:  jalr $25; nop
    lw $28, 16($sp); lw $31, 36($sp); lw $25, %call16(exit)($28); jr $25; addiu $sp, 40
    endfunc f
"""


def test_a_call_through_the_got_of_mips_is_named_if_all_paths_agree(tmp_path: Path) -> None:
    program = assemble("mips", tmp_path, _THROUGH_THE_GOT, "-shared")
    binary = at_level("mips", program.file, "bare", tmp_path)
    lines = function_listing(binary, program.symbols["f"])
    named = [line.target for line in lines if line.text in ("jalr t9", "jr t9")]
    assert named == ["puts@got", None, None, "exit@got"]
    assert uses_of(binary, lines).imports == ["puts", "rand", "atoi", "perror", "printf", "exit"]


def test_mips16_finds_a_literal_from_the_jump_whose_slot_loads_it(tmp_path: Path) -> None:
    """The assembler moves no such load into a slot, so this one is given as its bits."""
    source = """
        .set noreorder; .balign 4; func f; nop; jr $31; .short 0xb202; nop
        .word meant, other; endfunc f
        .section .rodata; .byte 0; meant: .asciz "from the jump"; other: .asciz "from the slot"
    """
    program = assemble("mips16", tmp_path, source, "-mno-abicalls -fno-pic")
    binary, start = _opened(program.file), program.symbols["f"]
    lines = function_listing(binary, start)
    assert (
        lines[2].text == dumped("mips16", program.file)[start + 4].text == f"lw v0,{start + 8:#x}"
    )
    assert uses_of(binary, lines).strings == ["from the jump"]


@pytest.mark.parametrize("flags", ["-O2", "-O2 -fno-pie -no-pie"])
def test_the_table_of_a_switch_in_mips16_is_data(flags: str, tmp_path: Path) -> None:
    program = listed_program("mips16", tmp_path, flags)
    (table,) = (
        symbol["st_value"]
        for symbol in program.elf.get_section_by_name(".symtab").iter_symbols()
        if symbol.name.startswith("__jump_switches")
    )
    binary = at_level("mips16", program.file, "bare", tmp_path)
    lines = function_listing(binary, program.symbols["switches"])
    within = [line for line in lines if table <= line.address <= table + 2 * 8]  # it has 8 cases
    assert [line.is_data for line in within] == [True] * 4 + [False]


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.test_all
def test_an_absurd_size_is_cut_at_the_limit(row: str, tmp_path: Path, caplog) -> None:
    noise = tmp_path / "noise"
    noise.write_bytes(random.Random(row).randbytes(limits.LISTED_FUNCTION.most + 4096))
    program = assemble(row, tmp_path, f'func f; nop; .incbin "{noise}"; .size f, 0x7fff0000')
    start, binary = program.elf.get_section_by_name(".text")["sh_addr"], _opened(program.file)
    lines = function_listing(binary, start)
    assert sum(len(line.code) for line in lines) == limits.LISTED_FUNCTION.most
    assert "past the limit" in caplog.text
    assert uses_of(binary, lines).imports == []


def test_a_plt_of_absurd_size_ends_with_its_segment(tmp_path: Path) -> None:
    program = listed_program("x86_64", tmp_path, "-O2 -fcf-protection -Wl,-z,ibtplt")
    plt, image = ElfFile.open(program.file).section(".plt"), bytearray(program.file.read_bytes())
    struct.pack_into("<Q", image, plt.header + 32, 1 << 60)  # sh_size
    program.file.write_bytes(image)
    lines = function_listing(_opened(program.file), plt.address)
    assert lines[0].address == plt.address and lines[-1].address < len(image)


def test_the_vdso(tmp_path: Path) -> None:
    row = os.uname().machine
    maps = re.search(r"^(\w+)-(\w+) .*\[vdso\]", Path("/proc/self/maps").read_text(), re.M)
    if row not in ROWS or not maps:
        pytest.skip("needs a vDSO of one of the rows")
    low, high = (int(each, 16) for each in maps.groups())
    (file := tmp_path / "vdso").write_bytes(ctypes.string_at(low, high - low))
    binary, theirs = _opened(file), dumped(row, file)
    for extent in functions_of(file).values():
        lines = function_listing(binary, extent.start)
        assert sum(len(line.code) for line in lines) == len(extent)
        assert [line.code for line in lines] == [theirs[at].code for at in extent if at in theirs]


@pytest.mark.parametrize(
    ("row", "machine"),
    [
        ("x86_64", "amd64"),
        ("arm", "arm"),
        ("ppc64le", "ppc64le"),
        ("aarch64", "arm64"),
        ("riscv64", "riscv64"),
    ],
)
@pytest.mark.test_all
def test_go(row: str, machine: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    require("go")
    monkeypatch.setenv("GOARCH", machine)
    (tmp_path / "main.go").write_text('package main\nfunc main() { println("in Go") }\n')
    output("go", "build", "-o", "named", "main.go", cwd=tmp_path)
    extent = functions_of(tmp_path / "named")["main.main"]
    binary = at_level(row, tmp_path / "named", "stripped", tmp_path)
    lines = function_listing(binary, extent.start)
    assert not _differences(lines, dumped(row, tmp_path / "named"))
    assert "runtime.printstring" in [line.target for line in lines]
    assert lines[-1].address in extent and any(line.jump == extent.start for line in lines)
    assert uses_of(binary, lines).strings == []  # theirs do not end in a zero
