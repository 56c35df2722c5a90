"""pprof profiles: unspool's own, and one with addresses that binaries must name."""

import gzip
from collections.abc import Iterator
from pathlib import Path

from fuzz.programs import chains
from fuzz.reading import read_recording
from tests.support.exports import ROWS, summed
from tests.support.protobuf import Pprof, field
from unspool.outputs.pprof import pprof_message
from unspool.profile.weights import weights_by_event

_BASE = 0x5500_0000


def seeds(folder: Path) -> Iterator[bytes]:
    profile = summed(ROWS)
    ours = pprof_message(profile, weights_by_event(profile, False), False)
    yield from (ours, gzip.compress(ours, mtime=0))
    for program in chains(folder):
        made = Pprof("samples/count", "cpu/nanoseconds")
        made.fields += field(11, made.value_type("cpu/nanoseconds")), field(12, 1000)
        size = program.file.stat().st_size
        mapping = made.mapping(_BASE, _BASE + size, 0, program.path, program.build_id.hex())
        named = made.location("_Z5innerv", "outer", mapping=mapping, address=_BASE)
        for offset in range(0, size, size // 16):
            made.sample([made.location(mapping=mapping, address=_BASE + offset), named], 2, 2000)
        yield bytes(made)


def run(data: bytes, folder: Path) -> None:
    read_recording(data, folder)
