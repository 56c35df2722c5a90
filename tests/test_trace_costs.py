"""Traces against independent counts: single steps, and Valgrind's Callgrind."""

import json
import re
import subprocess
from collections import Counter
from contextlib import closing
from itertools import groupby, pairwise
from typing import NamedTuple

import pytest

from benchmarks.referee import ARCHES
from benchmarks.referee.recording import mips
from benchmarks.referee.recording.gdbstub import Stub
from benchmarks.referee.recording.recipes import PROGRAMS
from benchmarks.referee.recording.toolchain import TARGETS
from tests.support import ROWS, binutil, build, output, require, require_row, unspool
from tests.support.tracing import SOURCES, link, without_plugins
from tests.support.viewers import callgrind_calls, callgrind_rows

pytestmark = pytest.mark.usefixtures("shared_cache")


class Step(NamedTuple):
    pc: int
    sp: int
    branch: int | None = None  # whose delay slot it is


def single_steps(row, program, folder):
    """One that x86 repeats counts once. QEMU may or may not stop in a delay slot."""
    arch, steps, slot = ARCHES[row], [], None
    command = [TARGETS[row].qemu, "-g", folder / "gdb", program]
    with subprocess.Popen(command), closing(Stub(folder / "gdb", arch)) as stub:
        while not steps or stub.step():
            registers = dict(zip(arch.registers, stub.registers(), strict=True))
            pc, sp = registers["pc"] & arch.code_mask, registers[arch.sp]
            if pc == slot:
                continue
            steps.append(Step(pc, sp))
            if arch.family == "mips":
                code = stub.read(pc, 4)
                branch = mips.decode(arch, code, mips16=registers["pc"] != pc)
                values, slot = list(registers.values()), branch.slot and pc + branch.slot
                is_annulled = branch.likely and not mips.likely_is_taken(arch, code, values, 0)
                if branch.slot and not is_annulled:
                    steps.append(Step(slot, sp, branch=pc))
    return [step for step, _ in groupby(steps)]


def totals_by_pc(steps, starts, sizes):
    """An instruction has each step that is its own, or that runs while its call is in progress.

    A function's call of itself has only its own, and is returned apart.
    """
    totals, calls, recursive = Counter(), [], set()  # each call as the step that made it
    for before, step in pairwise([None, *steps]):
        if before and step.pc in starts:
            calls.append(before)
            if step.pc == max(start for start in starts if start <= before.pc):
                recursive.add(before.branch or before.pc)
        returns = [Step(call.pc + sizes[call.pc], call.sp) for call in calls]
        if step in returns and step.pc not in starts:
            del calls[returns.index(step) :]  # with the tail calls that it led to
        totals.update({step.pc, *{call.branch or call.pc for call in calls} - recursive})
    return totals, recursive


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
def test_each_line_and_instruction_has_what_single_steps_count(row, tmp_path):
    require_row(row)
    by_family = {"riscv": "-Wl,--no-relax", "mips": "-mno-abicalls -G0 -e _start"}
    flags = "-O2 -g -static -nostdlib -fno-pie -fno-unwind-tables "
    flags += by_family.get(ARCHES[row].family, "")
    built = build(row, tmp_path, (SOURCES / "short_run.c").read_text(), f"{flags} -lgcc")
    program, steps = built.file, single_steps(row, built.file, tmp_path)
    pcs = Counter(step.pc for step in steps)
    assert pcs.total() > 1000
    unspool("trace", "-o", tmp_path / "out.callgrind", program)
    if row == "x86_64" or "mips" in row:
        qemu = without_plugins(row, tmp_path)
        unspool("trace", "--qemu", qemu, "-o", tmp_path / "log.callgrind", program)
        assert (tmp_path / "log.callgrind").read_text() == (tmp_path / "out.callgrind").read_text()
    require("llvm-symbolizer")
    odd = row == "mips16"  # as the addresses in its line tables are
    asked = (hex(pc | odd) for pc in pcs)
    places = output("llvm-symbolizer", "-e", program, "--output-style=GNU", "-a", *asked)
    expected = Counter()
    for pc, line in re.findall(r"^(0x\w+)\n.*\n.*:(\d+)", places, re.M):
        expected[int(line)] += pcs[int(pc, 16) - odd]
    by_line = Counter()
    for (_, line), cost in line_costs(tmp_path / "out.callgrind").items():
        by_line[line] += cost
    assert by_line.total() == pcs.total()
    assert by_line == expected

    annotated = unspool("annotate", tmp_path / "out.callgrind", "*", "--json", "--top", 0).out
    functions = json.loads(annotated)["functions"]
    listed = {int(i["address"], 16): i for each in functions for i in each["instructions"]}
    assert {pc: each["times"] for pc, each in listed.items() if each["times"]} == pcs
    assert {pc: each["self_cost"] for pc, each in listed.items() if each["self_cost"]} == pcs
    if row != "ppc64le":  # where a call enters past the function's start
        starts = {int(each["function_address"], 16) for each in listed.values()}
        sizes = {pc: len(each["bytes"]) // 2 for pc, each in listed.items()}
        totals = {pc: each["total_cost"] for pc, each in listed.items() if each["total_cost"]}
        recursive = {pc for pc, each in listed.items() if each["recurs"]}
        assert recursive and (totals, recursive) == totals_by_pc(steps, starts, sizes)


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
