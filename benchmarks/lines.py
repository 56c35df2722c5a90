"""Compares lines and inline frames with llvm-symbolizer's: python -m benchmarks.lines."""

import argparse
import json
import posixpath
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.referee import ARCHES, PerfWriter, RefereeError
from benchmarks.referee.corpus import Mapping
from benchmarks.referee.elf import PT_LOAD, Elf
from benchmarks.referee.recording.recipes import SUITES, recipes
from benchmarks.referee.recording.toolchain import build

TARGET = 0.99
_BIAS, _PID = 0x1000_0000, 1

# The function, file and line of each frame, innermost first. A real function's name is left out:
# it comes from the symbol table, where it can have several.
Frames = list[tuple[str | None, str | None, int | None]]


class Answers(NamedTuple):
    program: str
    address: int
    ours: Frames
    theirs: Frames


def _output(command: Sequence[object], question: str = "") -> list[str]:
    done = subprocess.run(list(map(str, command)), input=question, capture_output=True, text=True)
    if done.returncode:
        raise RefereeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout.splitlines()


def _frames(found: Frames) -> Frames:
    """Line 0 is no line, whatever file it is said to be in."""
    *inlined, (_, *place) = found
    return [
        (name, posixpath.normpath(file) if file and line else None, line or None)
        for name, file, line in (*inlined, (None, *place))
    ]


def _llvm(file: Path, addresses: list[int]) -> Iterator[Frames]:
    command = ["llvm-symbolizer", f"--obj={file}", "--output-style=JSON"]
    for line in _output(command, "\n".join(map(hex, addresses))):
        found = json.loads(line)["Symbol"]
        yield _frames([(_plain(at["FunctionName"]), at["FileName"], at["Line"]) for at in found])


def _unmangled(file: Path, addresses: list[int]) -> set[str]:
    """The functions that have no mangled name, which LLVM gives without their scope."""
    command = ["llvm-symbolizer", f"--obj={file}", "--output-style=JSON", "--no-demangle"]
    answers = (json.loads(line) for line in _output(command, "\n".join(map(hex, addresses))))
    names = {at["FunctionName"] for answer in answers for at in answer["Symbol"]}
    return {_plain(name) for name in names if not name.startswith("_Z")}


def _without_scopes(ours: Frames, theirs: Frames, unmangled: set[str]) -> Frames:
    """Our `Parser::run(int)` counts as LLVM's `run`, if that is all that LLVM can know."""
    found = list(ours)
    for n, ((name, *place), (bare, *_)) in enumerate(zip(ours, theirs, strict=False)):
        own = bare in unmangled and rf"(^|::| ){re.escape(str(bare).partition('<')[0])}[(<]"
        if own and re.search(own, name or ""):
            found[n] = (bare, *place)
    return found


def _plain(name: str) -> str:
    """Releases of LLVM's demangler differ in the space between two closing brackets."""
    return re.sub(r"(?<=>) (?=>)", "", name)


def _unspool(
    row: str, sysroot: Path, path: str, elf: Elf, addresses: list[int]
) -> Iterator[Frames]:
    mappings = [
        Mapping(_BIAS + s.address, _BIAS + s.address + s.memory_size, s.flags, path, s.offset)
        for s in elf.segments_of(PT_LOAD)
    ]
    with tempfile.NamedTemporaryFile() as file:
        writer = PerfWriter(file, ARCHES[row], chains=True)
        writer.add_process(_PID, 1, "program", mappings)
        for time, address in enumerate(addresses, 2):
            writer.add_chain(_PID, time, [_BIAS + address])
        writer.finish()
        file.flush()
        command = [sys.executable, "-m", "unspool", "script", "--json", "--sysroot", sysroot]
        lines = _output([*command, file.name])
    for line in lines:
        found = [at for at in json.loads(line)["frames"] if at["kind"] != "tail-call"]
        yield _frames([(_plain(at["function"] or ""), at["file"], at["line"]) for at in found])


def compare(row: str, sysroot: Path, path: str) -> list[Answers]:
    """Both answers at each place in a function where an instruction could start.

    Places where neither knows a line, as in a static C library, would only flatter the share.
    """
    file = sysroot / path[1:]
    elf = Elf(file.read_bytes())
    step = {"x86": 1, "arm": 2, "riscv": 2}.get(ARCHES[row].family, 2 if row == "mips16" else 4)
    spans = (range(f.address, f.address + f.size, step) for f in elf.functions())
    addresses = sorted({address for span in spans for address in span})
    # MIPS16's line tables have odd addresses. Asked for an even one, LLVM is an instruction late.
    asked = [address | (row == "mips16") for address in addresses]
    ours, theirs = _unspool(row, sysroot, path, elf, addresses), _llvm(file, asked)
    unmangled = _unmangled(file, asked)
    answers = (
        Answers(path, address, _without_scopes(own, other, unmangled), other)
        for address, own, other in zip(addresses, ours, theirs, strict=True)
    )
    return [a for a in answers if any(line for _, _, line in a.ours + a.theirs)]


def _row(row: str) -> Iterator[Answers]:
    for recipe in (recipe for suite in SUITES for recipe in recipes(suite, row)):
        if not recipe.static and not recipe.library:
            with tempfile.TemporaryDirectory() as folder:
                yield from compare(row, Path(folder), build(recipe, row, Path(folder)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lines", description=__doc__)
    parser.add_argument("--arch", nargs="+", choices=ARCHES, default=ARCHES, metavar="ROW")
    parser.add_argument("--show-failures", type=int, default=0, metavar="N", help="for each row")
    options = parser.parse_args()
    print(f"{'row':8} {'addresses':>9} {'inlined':>8} {'equal':>8}   (target {TARGET:.0%})")
    for row in options.arch:
        answers = list(_row(row))
        inlined = sum(len(answer.theirs) > 1 for answer in answers)
        unequal = [answer for answer in answers if answer.ours != answer.theirs]
        share = 1 - len(unequal) / len(answers)
        print(f"{row:8} {len(answers):9} {inlined:8} {share:8.2%}", flush=True)
        spread = unequal[:: len(unequal) // (options.show_failures + 1) or 1]
        for program, address, ours, theirs in spread[: options.show_failures]:
            print(f"  {program} {address:#x}\n    unspool {ours}\n    llvm    {theirs}")


if __name__ == "__main__":
    try:
        main()
    except RefereeError as error:
        sys.exit(str(error))
