"""Traces against independent counts: single steps, and Valgrind's Callgrind."""

import re
import subprocess
from collections import Counter
from contextlib import closing
from itertools import groupby

import pytest

from benchmarks.referee import ARCHES
from benchmarks.referee.recording.gdbstub import Stub
from benchmarks.referee.recording.recipes import PROGRAMS
from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import ROWS, binutil, build, output, require, require_row, unspool
from tests.support.tracing import SOURCES, link, without_plugins
from tests.support.viewers import callgrind_calls, callgrind_rows

pytestmark = pytest.mark.usefixtures("shared_cache")


def single_steps(row, program, folder):
    """The pc of each. One that x86 repeats counts once."""
    arch, pcs = ARCHES[row], []
    command = [TARGETS[row].qemu, "-g", folder / "gdb", program]
    with subprocess.Popen(command), closing(Stub(folder / "gdb", arch)) as stub:
        while not pcs or stub.step():
            pcs.append(stub.registers()[arch.registers.index("pc")])
    return [pc for pc, _ in groupby(pcs)]


def line_costs(file):
    """Self costs by function and line, as the format's specification reads."""
    costs, names, function, is_call = Counter(), {}, None, False
    for line in file.read_text().splitlines():
        if named := re.match(r"(c?)fn=\((\d+)\) ?(.*)", line):
            name = names.setdefault(named[2], named[3])
            function = function if named[1] else name
        elif line[:1].isdigit() and not is_call:
            number, cost = map(int, line.split())
            costs[function, number] += cost
        is_call = line.startswith("calls=")
    return +costs


@pytest.mark.parametrize("row", ROWS)
def test_each_line_has_the_instructions_that_single_steps_count(row, tmp_path):
    require_row(row)
    flags = "-O2 -g -static -nostdlib -fno-pie -fno-unwind-tables" + " -Wl,--no-relax" * (
        "riscv" in row
    )
    program = build(row, tmp_path, (SOURCES / "short_run.c").read_text(), f"{flags} -lgcc").file
    pcs = Counter(single_steps(row, program, tmp_path))
    assert pcs.total() > 1000
    unspool("trace", "-o", tmp_path / "out.callgrind", program)
    if row == "x86_64":
        qemu = without_plugins(row, tmp_path)
        unspool("trace", "--qemu", qemu, "-o", tmp_path / "log.callgrind", program)
        assert (tmp_path / "log.callgrind").read_text() == (tmp_path / "out.callgrind").read_text()
    require("llvm-symbolizer")
    places = output("llvm-symbolizer", "-e", program, "--output-style=GNU", "-a", *map(hex, pcs))
    expected = Counter()
    for pc, line in re.findall(r"^(0x\w+)\n.*\n.*:(\d+)", places, re.M):
        expected[int(line)] += pcs[int(pc, 16)]
    by_line = Counter()
    for (_, line), cost in line_costs(tmp_path / "out.callgrind").items():
        by_line[line] += cost
    assert by_line.total() == pcs.total()
    assert by_line == expected


@pytest.mark.parametrize("name", ["interpreter.c", "store.c"])
def test_arcs_between_a_program_s_functions_are_callgrind_s(name, tmp_path):
    require("valgrind")
    source, ours, theirs = PROGRAMS / "unseen" / name, tmp_path / "a.callgrind", tmp_path / "b"
    program = link("x86_64", tmp_path / "program", source, f"-I{PROGRAMS}", "-fno-inline", "-lm")
    unspool("trace", "--no-inline", "-o", ours, program)
    options = "--separate-recs=1", "--skip-direct-rec=no", f"--callgrind-out-file={theirs}"
    output("valgrind", "--tool=callgrind", *options, program)
    symbols = output(binutil("x86_64", "nm"), "-l", "--defined-only", program)
    own = {line.split()[2].partition(".")[0] for line in symbols.splitlines() if name in line}

    def arcs(file):
        found = Counter()
        for pair, count in callgrind_calls(file).items():
            names = tuple(name.partition(".")[0] for name in pair)
            if set(names) <= own and ".cold" not in pair[1]:  # Callgrind has a part as a function
                found[names] += count
        return found

    assert len(arcs(theirs)) > 8
    assert arcs(ours) == arcs(theirs)
    total = sum(callgrind_rows(ours, "--auto=no").values())
    assert max(callgrind_rows(ours, "--auto=no", "--inclusive=yes").values()) == total
