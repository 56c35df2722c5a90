"""The names of what is called, in the listings of `check --at` and `stack --disassemble`."""

import json
import re

import pytest

from tests.support import LIBC_ROWS, binutil, build, faults, output, unspool

_CALLS = """
#include <stdio.h>
#define KEEP __attribute__((noipa))
KEEP static int near(int n) { return n + 1; }
KEEP int calls(int n) { return near(n) + 1; }
KEEP int imports(const char *text) { return puts(text) + 1; }
KEEP int jumps(int n) { return near(n + 2); }
KEEP int by_pointer(int (*to)(int)) { return to(1) + 1; }
KEEP int loops(volatile int *n) { while (*n) --*n; return 0; }
int main(int count, char **words) { return calls(count); }
"""


def _targets(program, function):
    """Of the whole of a short function."""
    start = program.symbols[function]
    at, last, found = None, start, {}
    while at != last:
        at = last
        code = json.loads(unspool("check", program.file, "--at", hex(at), "--json").out)["code"]
        found |= {int(line["address"], 16): line["target"] for line in code}
        last = max(found)
    return [target for at, target in sorted(found.items()) if target and at >= start]


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(3)
def test_calls_and_tail_jumps_are_named(row, tmp_path):
    program = build(row, tmp_path, _CALLS, "-O2 -no-pie -fno-pie")
    assert _targets(program, "calls") == _targets(program, "jumps") == ["near"]
    # Debian's compilers for MIPS call through the GOT, unless they are told `-mplt`.
    assert _targets(program, "imports") == ["puts@got" if "mips" in row else "puts@plt"]
    assert _targets(program, "by_pointer") == _targets(program, "loops") == []
    output(binutil(row, "strip"), program.file)
    assert _targets(program, "calls") == [f"program+{program.symbols['near']:#x}"]


@pytest.mark.parametrize(
    ("row", "flags", "function", "target"),
    [
        ("x86_64", "-fno-plt", "imports", "puts@got"),
        ("aarch64", "-fno-plt", "imports", "puts@got"),
        ("mips", "-mplt -no-pie -fno-pie", "imports", "puts@plt"),
        ("mips", "-mno-relax-pic-calls", "jumps", "near"),
        ("mips16", "-fPIC", "imports", "puts@got"),
        ("mips16", "-fPIC", "calls", "near"),
        ("mips64el", "-mno-relax-pic-calls", "calls", "near"),
        ("mips64el", "-mxgot", "imports", "puts@got"),
        ("riscv64", "-mno-relax", "calls", "near"),
        ("riscv64", "-mno-relax", "jumps", "near"),
    ],
)
def test_a_target_that_the_instruction_does_not_hold(row, flags, function, target, tmp_path):
    assert _targets(build(row, tmp_path, _CALLS, f"-O2 {flags}"), function) == [target]


def test_a_name_stays_text(tmp_path):
    program = build("x86_64", tmp_path, _CALLS)
    output("objcopy", "--redefine-sym", "near=ne\x1b[2Jar", program.file)
    assert "<ne\\x1b[2Jar>" in unspool("check", program.file, "--at", "calls").out


def test_the_code_at_a_fault_names_what_objdump_does(tmp_path):
    source = _CALLS.replace("calls(count);", "*(volatile int *)(long)calls(count) + jumps(1);")
    program = build("x86_64", tmp_path, source)
    core = faults.qemu_core(program, "", tmp_path / "a.core").core
    arguments = "stack", core, "--exe", program.file, "--disassemble"
    listed = output("objdump", "--disassemble=main", program.file)
    theirs = re.findall(r"(?m)^ *(\w+):.*\tcall .* <(\w+)>$", listed)
    code = json.loads(unspool(*arguments, "--json").out)["code"]
    assert [(c["module_address"][2:], c["target"]) for c in code if c["target"]] == theirs != []
    assert not any("<" in line["text"] for line in code)
    assert re.findall(r"(?m)^ +(\w+) .* <(\w+)>$", unspool(*arguments).out) == theirs
