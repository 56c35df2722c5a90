"""Scores stitching against longer copies of the same samples: python -m benchmarks.stitching."""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from benchmarks.workloads import TEMPLATES

_RECORD = "perf record -q -e cpu-clock:u -F 4000 --call-graph dwarf,65528 -m 4096 -o -"
_UNSTITCHED = "--methods", "cfi,exidx,code,frame-pointer,scan"
_SAMPLE, _ATTR, _FIXED_FIELDS = 9, 64, 0x103CF


class Counts(NamedTuple):
    cut: int  # of the stacks that the long copy holds whole
    mended: int
    wrong: int


def copy_offset(sample: bytes, fields: int, registers: int) -> int:
    """Where the size of its stack copy lies, given the event's masks."""
    at = 8 * (fields & _FIXED_FIELDS).bit_count()
    at += 8 + 8 * struct.unpack_from("Q", sample, at)[0]  # the call chain
    return at + 8 + 8 * registers.bit_count() * any(sample[at : at + 8])


def _shorten(source: BinaryIO, target: BinaryIO, size: int) -> None:
    """Rewrites a piped recording as the kernel would have made it with smaller copies."""
    target.write(source.read(16))
    while head := source.read(8):
        kind, misc, length = struct.unpack("IHH", head)
        body = source.read(length - 8)
        if kind == _ATTR:
            fields, registers = struct.unpack_from("24xQ48xQ", body)
        elif kind == _SAMPLE:
            at = copy_offset(body, fields, registers)
            if copied := struct.unpack_from("Q", body, at)[0]:
                valid = min(struct.unpack_from("Q", body, at + 8 + copied)[0], size)
                copy = struct.pack(f"Q{size}sQ", size, body[at + 8 :], valid)
                body = body[:at] + copy + body[at + 16 + copied :]
        target.write(struct.pack("IHH", kind, misc, 8 + len(body)) + body)


def _stacks(path: Path, *options: str) -> Iterator[tuple[str, bool, list[str]]]:
    """How each ends, whether it was stitched, and its addresses."""
    command = [sys.executable, "-m", "unspool", "script", "--json", "--no-inline", path, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        for stack in map(json.loads, run.stdout or ()):
            stitched = any(frame["method"] == "stitched" for frame in stack["frames"])
            yield stack["end"], stitched, [frame["address"] for frame in stack["frames"]]


def compare(command: list[str], folder: Path, size: int) -> Counts:
    long, short = folder / "long.data", folder / "short.data"
    with long.open("w+b") as source, short.open("wb") as target:
        subprocess.run([*_RECORD.split(), "--", *command], stdout=source, check=True)
        source.seek(0)
        _shorten(source, target, size)
    cut = mended = wrong = 0
    pairs = zip(_stacks(long, *_UNSTITCHED), _stacks(short), strict=True)
    for (true_end, _, true), (end, stitched, addresses) in pairs:
        if true_end == "outermost" and (stitched or end != true_end):
            cut += 1
            mended += stitched and addresses == true
            wrong += stitched and addresses != true
    return Counts(cut, mended, wrong)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stitching", description=__doc__)
    parser.add_argument("--size", type=int, default=8192, help="of the short copies, in bytes")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="by default, g++ parses some templates"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "templates.cpp")).write_text(TEMPLATES)
        command = options.command or ["g++", "-std=c++17", "-fsyntax-only", str(source)]
        cut, mended, wrong = compare(command, Path(name), options.size)
    print(
        f"{cut} stacks were cut: {mended / (cut or 1):.1%} mended, {wrong / (cut or 1):.2%} wrong"
    )


if __name__ == "__main__":
    main()
