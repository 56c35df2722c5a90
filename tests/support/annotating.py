"""A small program with a recording of chosen instructions, and reading what annotate prints."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from .command import unspool
from .perfdata import BASIC, CALLCHAIN, IDENTIFIER, IN_USER, Event, PerfData
from .programs import Program, build
from .tools import binutil, output

SOURCE = """\
int puts(const char *);
volatile int sink;

static inline __attribute__((always_inline)) void mix(int n)
{
\tsink = n * 7; /* <script>alert(1)</script> \x1b[2J */
}

__attribute__((noipa)) void hot(int count)
{
    for (int n = 0; n < count; n++)
        mix(n);
}

__attribute__((noipa)) int greet(void)
{
    hot(9);
    return puts("hello, board") + 1;
}

int main(void) { return !greet(); }
"""
IN_MIX, LOOP, CALL_OF_MIX, CALL_OF_HOT = 6, 11, 12, 17  # lines


class Instruction(NamedTuple):
    address: int
    text: str
    line: int  # the innermost


def instructions_of(program: Program, function: str) -> list[Instruction]:
    """As objdump reads them."""
    start = program.symbols[function]
    size = program.elf.get_section_by_name(".symtab").get_symbol_by_name(function)[0]["st_size"]
    options = (
        "-dl",
        "--no-show-raw-insn",
        f"--start-address={start}",
        f"--stop-address={start + size}",
    )
    found, line = [], 0
    for text in output(binutil(program.row, "objdump"), *options, program.file).splitlines():
        if place := re.match(r"\S+\.c:(\d+)", text):
            line = int(place[1])
        elif instruction := re.match(r" *([0-9a-f]+):\t(.*)", text):
            found.append(Instruction(int(instruction[1], 16), instruction[2], line))
    if program.row == "mips16":  # its line table has odd addresses, so `-l` is an instruction late
        pointers = (hex(each.address | 1) for each in found)
        places = output(binutil(program.row, "addr2line"), "-e", program.file, *pointers)
        lines = map(int, re.findall(r"\.c:(\d+)", places))
        return [each._replace(line=line) for each, line in zip(found, lines, strict=True)]
    return found


class Recorded(NamedTuple):
    program: Program
    arguments: tuple[object, ...]  # that read it
    samples: dict[int, int]  # by the address of each instruction of `hot`
    hot: list[Instruction]
    call: Instruction  # of `hot`, in `greet`


def recorded(row: str, folder: Path, times: int = 1) -> Recorded:
    """The nth instruction of `hot` has n * `times` samples, and `main` has `times` of its own.

    A second event has one sample.
    """
    program = build(row, folder, SOURCE, "-O1 -g -fno-pie -no-pie")
    hot, greet = instructions_of(program, "hot"), instructions_of(program, "greet")
    last = next((n for n, each in enumerate(hot) if each.text.startswith(".")), None)
    hot = [each for each in hot[:last] if not each.text.startswith("nop")]  # data may follow
    at = next(n for n, each in enumerate(greet) if re.search(r"<\.?hot", each.text))
    returns_to = greet[at + 1 + ("mips" in row)].address | (row == "mips16")  # past a delay slot
    fields = BASIC | CALLCHAIN | IDENTIFIER
    recording = PerfData.of(program, Event(fields=fields), Event("page-faults", fields, 2, 2))
    samples = {each.address: n * times for n, each in enumerate(hot, 1)}
    for pc, count in samples.items():
        for _ in range(count):
            recording.sample(pc, chain=[IN_USER, pc, returns_to])
    for _ in range(times):
        recording.sample(program["main"], chain=[IN_USER, program["main"]])
    recording.sample(hot[0].address, chain=[IN_USER, hot[0].address], event=1)
    arguments = recording.write(folder), "--sysroot", program.sysroot
    return Recorded(program, arguments, samples, hot, greet[at])


def annotated(*arguments: object) -> dict:
    """The one function that matches."""
    (function,) = json.loads(unspool("annotate", *arguments, "--json").out)["functions"]
    return function


def by_address(function: dict, key: str) -> dict[int, object]:
    """Where it is not 0 or empty."""
    return {int(each["address"], 16): each[key] for each in function["instructions"] if each[key]}
