"""Sysprof captures made by hand, and the filter run on them."""

import io
from typing import NamedTuple

from benchmarks.referee import ARCHES, CaptureWriter, chains_in

from .chain import frames
from .command import completed
from .perfdata import PID, STACK
from .programs import Program


class Capture(CaptureWriter):
    """`kernel` is the row of a 64-bit kernel that runs a 32-bit process."""

    def __init__(self, row: str, kernel: str | None = None) -> None:
        self.arch, self._buffer = ARCHES[row], io.BytesIO()
        super().__init__(self._buffer, self.arch, ARCHES[kernel or row])

    def __bytes__(self) -> bytes:
        return self._buffer.getvalue()

    def map(self, program: Program, pid: int = PID, build_id: str = "") -> None:
        for start, size, offset, _ in program.mappings():
            self.add_map(pid, start, start + size, offset, program.path, build_id)

    def sample(self, pc: int, stack: bytes, pid: int = PID, time: int = 1, tid: int = 0) -> None:
        self.add_sample(pid, time, {"pc": pc, self.arch.sp: STACK}, stack, tid)

    def in_leaf(self, program: Program, **fields: int) -> None:
        """A sample of a `chain` program, whose stack is leaf, middle, root."""
        self.sample(program["leaf_return"], frames(program, "middle", "root"), **fields)


class Filtered(NamedTuple):
    out: bytes
    err: str

    @property
    def stacks(self) -> list[list[int]]:
        return [chain.addresses for chain in chains_in(self.out)]


def filtered(capture: Capture | bytes, *arguments: object, status: int = 0) -> Filtered:
    done = completed(["sysprof", *arguments], bytes(capture))
    assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr
    return Filtered(done.stdout, done.stderr.decode())
