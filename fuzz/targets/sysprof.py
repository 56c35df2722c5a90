"""Sysprof captures, read as a profile and passed through the filter."""

import contextlib
import gzip
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.referee.inputs.sysprof import EXIT
from fuzz.programs import chains
from fuzz.reading import read_recording, source, unwinding
from tests.support import PID, captures
from tests.support.chain import returns
from tests.support.perfdata import IN_KERNEL, IN_USER
from unspool.errors import UnspoolError
from unspool.sources.sysprof.capture import Capture
from unspool.sources.sysprof.filter import Filter
from unspool.sources.sysprof.live import Proc

_KALLSYMS = b"c0000000 T _text\nc0000100 t schedule\nc0001000 t probe\t[module]\n"


def seeds(folder: Path) -> Iterator[bytes]:
    for n, program in enumerate(chains(folder)):
        capture = captures.Capture(program.row)
        capture.add_process(PID, f"{program.path} --flag")
        capture.map(program, build_id=program.build_id.hex())
        capture.add_map(PID, 0x1000, 0x2000, 0, "//anon")
        capture.in_leaf(program)
        capture.add_fork(PID, 7)
        user = returns(program, "leaf", "middle", "root")
        capture.add_chain(7, 2, [IN_KERNEL, 0xC000_0110, IN_USER, *user])
        capture.add_frame(EXIT, 7)
        if n % 2:
            capture.add_file("/proc/kallsyms", _KALLSYMS)
        else:
            capture.add_file("/proc/kallsyms.gz", gzip.compress(_KALLSYMS, mtime=0))
        yield bytes(capture)


@patch.object(Proc, "look", lambda *_: None)  # a pid in the input is no process of this machine
def run(data: bytes, folder: Path) -> None:
    with contextlib.suppress(UnspoolError), source(data) as given:
        list(Filter(Capture(given, unwinding(folder))).pieces())
    read_recording(data, folder)
