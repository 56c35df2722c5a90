"""`main` and `_start` have their names in a stripped program."""

from pathlib import Path

import pytest

from tests.support import LIBC_ROWS, PerfData, Program, binutil, build, output, require, unspool
from tests.support.executed import stepped, unwind
from tests.support.placing import sstrip

_SOURCE = """
volatile int sink;
__attribute__((noinline, used)) static int other(int n) { return sink = n; }
int main(int count, char **words) { sink = other(count); return 0; }
"""


def _names(program: Program, *functions: str) -> list[str | None]:
    recording = PerfData.of(program)
    for function in functions:
        recording.sample(program[function])
    output(binutil(program.row, "strip"), program.file)
    return [stack.functions[0] for stack in recording.unwind("--sysroot", program.sysroot)]


@pytest.mark.parametrize("link", ["-pie -fPIE", "-no-pie", "-static"])
@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(3)
def test_with_glibc(row: str, link: str, tmp_path: Path) -> None:
    program = build(row, tmp_path, _SOURCE, f"-O2 {link}")
    start = "__start" if row.startswith("mips") else "_start"
    assert _names(program, "main", start, "other") == ["main", "_start", None]
    sstrip(program.file)
    shown = unspool("check", program.file, "--at", "main").out
    assert shown.startswith(f"{program.symbols['main']:#x} in main+0x0")


@pytest.mark.parametrize("link", ["", "-static"])
def test_with_musl(link: str, tmp_path: Path) -> None:
    require("musl-gcc")
    (tmp_path / "main.c").write_text(_SOURCE)
    output("musl-gcc", "-O2", *link.split(), "main.c", "-o", "program", cwd=tmp_path)
    program = Program("x86_64", tmp_path, "/program")
    assert _names(program, "main", "_start", "other") == ["main", "_start", None]


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
def test_with_a_start_that_calls_it(flags: str) -> None:
    for each in unwind([stepped("chain.c", "riscv32", flags)], "bare"):
        assert each.stack.functions[-2:] == ["main", "_start"]
        assert not any(each.stack.functions[:-2])


def test_a_function_that_is_handed_over_for_another_reason_is_not_main(tmp_path: Path) -> None:
    source = """
        void (*volatile hook)(void);
        __attribute__((noipa)) void at_exit(void (*function)(void)) { hook = function; }
        void finish(void) { hook = 0; }
        void _start(void) { at_exit(finish); for (;;); }
    """
    program = build("aarch64", tmp_path, source, "-O2 -static -nostdlib")
    assert _names(program, "finish", "_start") == [None, "_start"]


def test_a_library_has_no_start(tmp_path: Path) -> None:
    program = build(
        "x86_64", tmp_path, _SOURCE, "-O2 -shared -fPIC -fvisibility=hidden -Wl,-e,main"
    )
    assert _names(program, "main") == [None]
