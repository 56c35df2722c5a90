"""Where a stack ends, in programs that run under qemu-user until they crash."""

from pathlib import Path

import pytest

from tests.support import Program, Stack, build, faults, require_row
from tests.support.chain import DIALECTS
from tests.support.faults import qemu_core, stack
from tests.support.stubs import HOST, qemu_stub

_RECURSES = """
    #include "common.h"
    APART int recurse(int n) { return n ? opaque(recurse(n - 1)) + 1 : *(volatile int *)(long)n; }
    APART void body(void) { sink = recurse(opaque(3)); }
"""
_CLONES = """
    int clone(int (*)(void *), void *, int, void *, ...), pause(void);
    static void *words[4096] __attribute__((aligned(16)));
    APART int child(void *unused) { body(); return sink; }
    APART void *return_address(void) { return __builtin_return_address(0); }
    int main(void) {
        void *(*volatile anywhere)(void) = return_address;
        for (int n = 2048; n < 4096; n++) words[n] = anywhere();
        clone(child, words + 2048, 0x50F00, 0); /* as a thread */
        for (;;) pause();
    }
"""
_FRAMES = [*["recurse"] * 4, "body"]
_TABLES = "-O2 -g -fasynchronous-unwind-tables"


def _crashed(program: Program, mode: str = "") -> Stack:
    with qemu_stub(program, mode) as port:
        arguments = "--gdb", f"{HOST}:{port}", "--continue", "--sysroot", program.sysroot
        return stack(*arguments, "--no-inline")[0]


@pytest.mark.pitfall("no end mark")
@pytest.mark.parametrize(
    ("row", "entry"),
    [("x86_64", "root"), ("x86_64", "start"), ("thumb", "start"), ("aarch64", "start")],
)
def test_an_entry_that_does_not_say_so(row: str, entry: str, tmp_path: Path) -> None:
    """By its table, `root` returns to where its own call does, or to argc."""
    require_row(row)
    _, _, call, _, trap = DIALECTS[row]
    jump = "jmp" if call == "call" else "b"
    marks = (".fnstart; .cantunwind", ".fnend"), (".cfi_startproc", ".cfi_endproc")
    opening, closing = marks[row != "thumb"]
    code = f"""
        .text; .globl root, start; .type root, %function; .type start, %function
        start: {jump} root; .size start, . - start
        root: {opening}; {call} body; nop; {trap}; {closing}; .size root, . - root
        .globl __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1
        __aeabi_unwind_cpp_pr0: __aeabi_unwind_cpp_pr1:
    """
    (tmp_path / "root.s").write_text(".syntax unified; .thumb" * (row == "thumb") + code)
    flags = f"{_TABLES} -static -nostdlib -Wl,-e,{entry} root.s"
    thread = _crashed(build(row, tmp_path, _RECURSES, flags))
    assert thread.functions == [*_FRAMES, "root"]
    assert thread["end"] == "outermost"


@pytest.mark.pitfall("scanning past the root")
@pytest.mark.parametrize("row", ["x86_64", "thumb"])
def test_return_addresses_above_a_thread_s_first_frame(row: str, tmp_path: Path) -> None:
    require_row(row)
    program = build(row, tmp_path, _RECURSES + _CLONES, f"{_TABLES} -static")
    core = qemu_core(program, "", tmp_path / "core").core
    options = core, "--sysroot", program.sysroot, "--no-inline"
    thread = stack(*options)[0]
    assert thread.functions[:-1] == [*_FRAMES, "child"] and thread["end"] == "outermost"
    scanned = stack(*options, "--methods", "scan")[0]
    assert set(scanned.column("method")[1:]) == {"scan"}


@pytest.mark.pitfall("null call")
def test_a_null_call_on_risc_v_for_which_qemu_writes_no_core(tmp_path: Path) -> None:
    thread = _crashed(faults.emulated("riscv64", tmp_path), "null")
    assert (thread.addresses[0], faults.chain(thread)) == (0, faults.CHAINS["null"])
