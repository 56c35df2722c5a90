"""A log, as `symbolize` annotates it and as its stacks are collected."""

import binascii
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks.referee import ARCHES
from fuzz.programs import chains
from fuzz.reading import locator
from tests.support import STACK, Program
from tests.support.chain import frames
from tests.support.logs import android_frame, kernel_report, tombstone
from unspool.diagnosis.logged import with_cause
from unspool.fleet.dumps import Stopped, crash_of, lines_of
from unspool.logs.annotate import Annotator
from unspool.logs.naming import LogNamer
from unspool.logs.places import Places
from unspool.logs.stacks import Collector
from unspool.outputs.groups import grouped
from unspool.outputs.threads import View
from unspool.sources.log.entries import entries_in
from unspool.sources.unwinding import Unwinding
from unspool.threads.unwinder import Unwinder

_UNSIGNED = re.compile(rb"@unspool [^*\r\n]{1,200}(?=\n)")


def _printed(program: Program) -> str:
    """With no checksums, which no damage would survive. `run` adds them."""
    start, size, offset, _ = next(mapping for mapping in program.mappings() if mapping[-1])
    place, pc = f"{program.build_id.hex()} {program.path}", program["leaf_return"]
    records = (
        f"begin {program.row.replace('thumb', 'arm')} signal 11 0x18",
        f"reg pc={pc:x} {ARCHES[program.row].sp}={STACK:x} cpsr=20",
        f"#0 pc {pc:#x} {pc - start + offset:#x} {place}",
        f"map {start:#x} {start + size:#x} {offset:#x} {place}",
        f"mem {STACK:#x} {frames(program, 'middle', 'root').hex()}",
        "end",
    )
    return "".join(f"@unspool 7 {record}\n" for record in records)


def _sanitized(program: Program) -> str:
    at, path = program["middle_return"], program.path
    return f"""\
==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000008 (pc {at:#x} T0)
    #0 {at:#x} in inner(int) /src/a.cc:7:2
    #1 {at:#x} in middle ({path}+{at - 1:#x}) (BuildId: {program.build_id.hex()})
    #2 <null> <null> ({Path(path).name}+{at - 1:#x})
SUMMARY: AddressSanitizer: SEGV ({path}+{at:#x})
{path}(middle+0x8) [{at:#x}]
backtrace: {at:#x}
"""


def seeds(folder: Path) -> Iterator[bytes]:
    for program in chains(folder):
        pc, link = program["bare"], program.pointer("leaf_return")
        apk = android_frame(1, program, link, "/base.apk!lib.so (offset 0x1000)")
        yield kernel_report(program, pc, link).encode()
        yield kernel_report(program, pc, link, is_new=True).encode()
        yield tombstone(7, [android_frame(0, program, pc, more=" (bare+0)"), apk]).encode()
        yield (_printed(program) + _sanitized(program)).encode()
    (folder / "sysroot/base.apk").write_bytes(bytes(0x1000) + program.file.read_bytes())


def _signed(found: re.Match[bytes]) -> bytes:
    return b"%s *%04x" % (found[0], binascii.crc_hqx(b" ".join(found[0].split()), 0))


def run(data: bytes, folder: Path) -> None:
    exe = folder / "sysroot/bin/x86_64" if len(data) & 1 else None
    namer = LogNamer(Places(Unwinder(Unwinding(locator(folder), lines=False)), exe, []))
    batches = list(entries_in([_UNSIGNED.sub(_signed, data)], "input", namer.places.warn))
    list(Annotator("input", namer).lines(batches))
    view, crashes = View(as_json=bool(len(data) & 2), registers=True), []
    for logged in Collector("input", namer).stacks(chain.from_iterable(batches)):
        stopped = Stopped(logged.arch, [with_cause(logged.stack, logged.arch)])
        list(lines_of(stopped, view))
        crashes.append(crash_of(stopped))
    list(grouped(crashes, view))
