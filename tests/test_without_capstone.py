"""Where Capstone has no wheel, the code is read all the same."""

import json
import sys
from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import Stack, demo_program, output
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.listed import listed_program
from tests.support.objdump import dumped

_WITHOUT = "import sys; sys.modules['capstone'] = None; from unspool.cli import main; main()"


@pytest.mark.parametrize(("level", "method"), [("full", "cfi"), ("notables", "code")])
def test_no_method_needs_it(level: str, method: str, tmp_path: Path) -> None:
    case = stepped("chain.c", "x86_64", "-O2 -fno-omit-frame-pointer")
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path, level)
    lines = output(
        sys.executable, "-c", _WITHOUT, "script", "--json", perf_data, "--sysroot", sysroot
    )
    unwound = map(Unwound, samples, map(Stack, map(json.loads, lines.splitlines())))
    chosen = [each for each in unwound if each.true_functions[0] == "leaf"]
    assert_exact(chosen)
    assert {found for _, stack in chosen for found in stack.column("method")[2:5]} == {method}


@pytest.mark.parametrize("row", ["mips", "mips16"])
@pytest.mark.rows_take_turns(1)
def test_mips_is_written_in_full(row: str, tmp_path: Path) -> None:
    program = listed_program(row, tmp_path, "-O2")
    theirs, start = dumped(row, program.file), program.symbols["in_order"]
    call = next(at for at, each in theirs.items() if at > start and each.text.startswith("jalr"))
    command = "check", "--json", "--at", hex(call), program.file
    code = json.loads(output(sys.executable, "-c", _WITHOUT, *command))["code"]
    assert [each["text"] for each in code] == [theirs[int(e["address"], 16)].text for e in code]
    assert "printf@got" in [each["target"] for each in code]


def test_a_listing_has_the_bytes_and_the_calls() -> None:
    program = demo_program()
    command = "check", "--json", "--at", "main+0x18", program.file
    code = json.loads(output(sys.executable, "-c", _WITHOUT, *command))["code"]
    theirs = dumped("ppc32", program.file)
    assert [each["bytes"] for each in code] == [
        theirs[int(each["address"], 16)].code.hex() for each in code
    ]
    callee = program.symbols["process_batch"]
    assert (f"(call {callee:#x})", "process_batch") in [(e["text"], e["target"]) for e in code]
