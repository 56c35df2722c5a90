"""The byte orders and ABIs that are no row of the referee, run under qemu-user."""

import contextlib
from pathlib import Path

import pytest

from tests.support import binutil, output, require_row, unspool
from tests.support.faults import stack
from tests.support.running import INCLUDE, PROGRAMS, SOURCES

_ALONE = "-O2 -g -nostdlib -static -ffreestanding -fno-pie -no-pie -Wl,--build-id"
_CHAIN = ["faults", "on_signal", "usp_trap", "raises", "_start"]


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ("aarch64", "-mbig-endian -mno-outline-atomics"),
        ("arm", "-mbig-endian -marm -mbe8 -march=armv7ve+fp"),
        ("ppc64", "-mabi=elfv2"),
        ("ppc64", "-mlittle-endian -mabi=elfv1"),
    ],
)
def test_a_trace_and_the_header_s_core(row: str, flags: str, tmp_path: Path) -> None:
    require_row(row)
    program, source = tmp_path / "program", SOURCES / "no_library.c"
    options = *f"{_ALONE} {flags}".split(), "-I", INCLUDE, "-I", PROGRAMS
    output(binutil(row, "gcc"), *options, source, "-o", program)
    with contextlib.chdir(tmp_path):
        out = unspool("trace", "--no-inline", "--format=folded", "--", program).out
    assert "_start;raises;usp_trap;on_signal;faults " in out
    for method in ("cfi", "code"):
        (thread,) = stack(tmp_path / "own.core", "--no-inline", "--methods", method)
        assert [f["function"] for f in thread["frames"] if f["kind"] == "call"] == _CHAIN
        assert thread.column("method")[-2:] == [method] * 2
