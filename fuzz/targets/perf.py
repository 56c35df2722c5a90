"""perf.data, as a file and as a pipe's stream."""

from collections.abc import Iterator
from pathlib import Path

from fuzz.programs import chains
from fuzz.reading import read_recording
from tests.support import Event, PerfData, Program
from tests.support import perfdata as perf
from tests.support.chain import frames, returns

_KERNEL = 0xC000_0000


def _recording(program: Program) -> PerfData:
    events = Event(fields=(1 << 17) - 1), Event("b", perf.DWARF | perf.IDENTIFIER, id=2)
    recording, stack = PerfData.of(program, *events), frames(program, "middle", "root")
    recording.mmap("[kernel.kallsyms]_text", _KERNEL, 0x1000, _KERNEL, pid=-1, old=True)
    recording.mmap("//anon", 0x10000, 0x1000)
    recording.fork(7)
    user = [perf.IN_USER, *returns(program, "leaf", "middle", "root")]
    pc = user[1]
    recording.sample(pc, stack)
    recording.round()
    recording.sample(pc, stack[:32], cut=True, event=1)
    recording.sample(pc, chain=[perf.IN_KERNEL, _KERNEL + 16, *user], abi=0, pid=7)
    recording.sample(pc, chain=[perf.IN_KERNEL, _KERNEL + 16, perf.DEFERRED, 5], abi=0)
    recording.record(22, recording.pack("5Q", 5, 3, *user[1:]))
    notes = recording.pack("I", 12) + b"UNSP\x01\0\2\0\0\1\1\4"
    recording.sample(pc, chain=user[:3], abi=0, parts={perf.RAW: notes})
    recording.record(2, recording.pack("2Q", 1, 3))
    recording.exit(7)
    return recording


def seeds(folder: Path) -> Iterator[bytes]:
    for n, program in enumerate(chains(folder)):
        recording = _recording(program)
        if n % 3 == 2:
            recording.compress(kind=81 + 2 * (n % 2), piece=600)
        yield recording.as_file()
        yield recording.as_pipe()


run = read_recording
