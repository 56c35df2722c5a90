"""Frames for the functions that were left by a jump, from the machine code alone."""

from pathlib import Path

import pytest

from tests.support import PerfData, assemble
from tests.support.executed import Unwound, assert_exact, stepped, unwind
from tests.support.tools import output, require_row
from unspool.analysis.cfi_exits import exits_by_cfi
from unspool.binary.elf import open_all
from unspool.modules.analysed import AnalysedBinary

_ROWS = ("x86_64", "thumb", "aarch64", "ppc64le", "riscv64")


@pytest.fixture(scope="module", params=_ROWS)
def unwound(request: pytest.FixtureRequest) -> list[Unwound]:
    case = stepped("tails.c", request.param)
    return unwind([case], "notables")


def _shown_in(function: str, unwound: list[Unwound]) -> set[str]:
    """The stacks up to main of the samples in a function, with tail calls in brackets."""
    found = set()
    for each in unwound:
        if (each.true_functions[0] or "").removesuffix(".cold") == function:
            frames = each.stack["frames"][: each.stack.functions.index("main")]
            forms = {"call": "{function}", "tail-call": "({function})"}
            found.add(" ".join(forms[frame["kind"]].format(**frame) for frame in frames))
    return found


def test_none_is_invented(unwound: list[Unwound]) -> None:
    assert_exact(unwound)


def test_the_only_path_is_shown(unwound: list[Unwound]) -> None:
    assert _shown_in("foo", unwound) == {"foo (bar)"}
    assert _shown_in("f", unwound) == {"f (foo) (bar)"}


def test_through_the_plt(unwound: list[Unwound]) -> None:
    must_call = unwound[0].sample.case.arch.name == "ppc64le"  # to restore its TOC pointer
    assert _shown_in("rand_r", unwound) == {"rand_r imports" if must_call else "rand_r (imports)"}


def test_neither_of_two_paths_is_shown(unwound: list[Unwound]) -> None:
    assert _shown_in("left", unwound) == {"left (forks)"}
    assert _shown_in("joined", unwound) == {"joined"}


def test_a_cycle_is_not_shown(unwound: list[Unwound]) -> None:
    assert _shown_in("after_cycle", unwound) == {"after_cycle"}


def test_a_function_is_not_shown_above_its_cold_part(unwound: list[Unwound]) -> None:
    assert _shown_in("split", unwound) == {"split"}
    assert _shown_in("rare", unwound) == {"rare split"}


@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
def test_none_is_invented_in_stripped_code(row: str) -> None:
    unwound = unwind([stepped("tails.c", row)], "bare")
    assert_exact(unwound)
    assert any("tail-call" in each.stack.column("kind") for each in unwound)


def test_a_jump_is_found_after_an_instruction_that_ends_in_its_opcode(tmp_path: Path) -> None:
    """Read from the shift's last byte, it leads 256 times as far, and into code too."""
    require_row("x86_64")
    bodies = {"halve": "shr %rcx; {disp32} jmp next", "between": "ret", "next": ".fill 999,1,0xc3"}
    source, library = tmp_path / "shift.s", tmp_path / "shift.so"
    form = ".type {0},@function; {0}: .cfi_startproc; {1}; .cfi_endproc; .size {0},.-{0}\n"
    source.write_text("".join(form.format(*each) for each in bodies.items()))
    output("gcc", "-shared", "-nostdlib", str(source), "-o", str(library))
    listed = map(str.split, output("nm", str(library)).splitlines())
    starts = {name: int(address, 16) for address, _, name in listed}
    (elf,) = open_all([library])
    exits = AnalysedBinary(elf, elf.arch).analysis.exits(starts["halve"])
    assert [jump.target for jump in exits] == [starts["next"]]


def test_a_function_at_the_address_that_the_callers_stub_has_in_its_own_file(tmp_path):
    def function(name, body):
        return f"func {name}; .cfi_startproc; {body}; .cfi_endproc; endfunc {name}\n"

    source = ".hidden runs;" + function("runs", "nop; ret") + function("jumps", "jmp runs")
    library = assemble("x86_64", tmp_path, source, "-shared -Wl,-Ttext=0x2010", name="lib.S")
    source = function("calls", ".cfi_undefined 16; call jumps@plt; back: ud2")
    flags = f"-shared -Wl,--section-start=.plt=0x2000 {library.file}"
    program = assemble("x86_64", tmp_path, source, flags)
    assert "call   2010 <jumps@plt>" in output("objdump", "-d", program.file)
    assert library.symbols["runs"] == 0x2010
    library.bias *= 2
    recording = PerfData.of(program)
    for mapping in library.mappings():
        recording.mmap(library.path, *mapping)
    recording.sample(library["runs"], [program["back"]])
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert stack.functions == ["runs", "jumps", "calls"]


def test_exits_that_the_tables_show_are_those_that_the_interpreter_finds() -> None:
    require_row("x86_64")
    (elf,) = open_all([Path(output("gcc", "-print-file-name=libc.so.6").strip())])
    binary, compared = AnalysedBinary(elf, elf.arch), 0
    for start, _ in binary.frames.eh_frame.spans()[::3]:
        stated = exits_by_cfi(binary, binary.cfi, binary.starts, binary.decoder, start)
        if stated is not None and (found := binary.analysis.interpreted_exits(start)):
            assert set(found) <= set(stated), hex(start)
            assert not any(jump.frameless for jump in set(stated) - set(found)), hex(start)
            compared += 1
    assert compared > 20
