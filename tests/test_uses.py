"""The strings and imports of each function of programs/listed.c, against that source."""

from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, ROWS
from tests.support.listed import at_level, listed_program
from unspool.annotation.instructions import function_listing
from unspool.annotation.uses import Uses, uses_of

_IN_SOURCE = {
    "greets": Uses(["hello, listing"], ["puts"]),
    "in_order": Uses(["first %d\n", "THIRD", "second %d of %s\n"], ["printf", "getenv"]),
    "chooses": Uses(["many", "few"], []),
    "loops": Uses(["needle", "no luck in %s (%d)\n"], ["strstr", "printf", "atoi"]),
    "switches": Uses(
        ["case zero", "case one %d", "case three", "case six %d"], ["puts", "printf", "rand"]
    ),
    "computes": Uses([], []),
    "first_anchored": Uses(["anchored first"], ["puts"]),
    "later_anchored": Uses(["anchored third", "anchored second"], ["puts"]),
    "shares_a_tail": Uses(["of the line"], ["puts"]),
    "has_the_tail": Uses(["the end of the line"], ["puts"]),
    "many_arguments": Uses(
        ["%s %s %s %s %d", "one of four", "two of four", "three of four", "último"], ["printf"]
    ),
    "gives_up": Uses([], ["perror", "abort"]),
    "calls_a_pointer": Uses([], []),
    "main": Uses([], []),
}
_INLINED = {"strtol": "atoi"}  # by glibc's header


def _assert_as_in_source(row: str, flags: str, level: str, folder: Path) -> None:
    program = listed_program(row, folder, flags)
    binary = at_level(row, program.file, level, folder)
    found = {
        name: uses_of(binary, function_listing(binary, program.symbols[name]))
        for name in _IN_SOURCE
    }
    is_static = row == "riscv32" or "-static" in flags
    assert {name: sorted(uses.strings) for name, uses in found.items()} == {
        name: sorted(uses.strings) for name, uses in _IN_SOURCE.items()
    }
    assert {
        name: sorted(_INLINED.get(each, each) for each in uses.imports)
        for name, uses in found.items()
    } == {name: [] if is_static else sorted(uses.imports) for name, uses in _IN_SOURCE.items()}
    # Where calls separate them, a compiler keeps their order.
    assert found["in_order"].strings[0] == "first %d\n"
    assert is_static or found["in_order"].imports == ["printf", "getenv"]


@pytest.mark.parametrize("row", ROWS)
def test_a_stripped_program(row: str, tmp_path: Path) -> None:
    _assert_as_in_source(row, "-O2", "stripped", tmp_path)


@pytest.mark.parametrize("flags", ["-Os", "-O2 -fno-pie -no-pie", "-Os -fno-pie -no-pie"])
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(2)
def test_with_no_tables_or_sections(row: str, flags: str, tmp_path: Path) -> None:
    _assert_as_in_source(row, flags, "bare", tmp_path)


@pytest.mark.parametrize(
    "flags", ["-O0", "-Os", "-O2 -fPIC", "-O2 -fno-plt", "-O2 -fno-pie -no-pie", "-O2 -static"]
)
@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.test_all
def test_other_ways_to_build(row: str, flags: str, tmp_path: Path) -> None:
    _assert_as_in_source(row, flags, "stripped", tmp_path)
