"""Scanning the stack, and choosing among the methods."""

from pathlib import Path

import pytest

from tests.support import PerfData, unspool
from tests.support.chain import chain, frames, is_whole, marks
from tests.support.executed import assert_exact, stepped, unwind

_KEPT = "-O2 -fno-omit-frame-pointer"


@pytest.mark.parametrize("row", ["x86_64", "arm", "aarch64", "ppc32", "riscv64"])
@pytest.mark.pitfall("scanning past the root")
def test_decoys_are_refused(row: str) -> None:
    case = stepped("chain.c", row, _KEPT)
    unwound = unwind([case], "bare", "--methods", "scan")
    chosen = [each for each in unwound if each.true_functions[0] == "leaf"]
    assert_exact(chosen)
    assert {method for _, stack in chosen for method in stack.column("method")[1:]} == {"scan"}


@pytest.mark.parametrize("row", ["x86_64", "thumb", "ppc64"])
@pytest.mark.pitfall("scanning past the root")
def test_nothing_is_scanned_above_the_root(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    recording = PerfData.of(program)
    whole = frames(program, "middle", "root")
    recording.sample(
        program["leaf_return"], whole + recording.arch.words(*marks(program, 8)) + whole
    )
    (stack,) = recording.unwind("--sysroot", program.sysroot)
    assert is_whole(program, stack)


@pytest.mark.parametrize(
    ("methods", "level", "used"),
    [
        ("cfi,code", "full", {"cfi"}),
        ("code,cfi", "full", {"code"}),
        ("cfi,code", "notables", {"code"}),
        ("cfi,frame-pointer", "notables", {"frame-pointer"}),
        ("frame-pointer,code", "notables", {"frame-pointer"}),
        ("scan,cfi", "full", {"scan"}),
        ("cfi,exidx", "notables", set()),
    ],
)
def test_methods_are_limited_and_ordered(methods: str, level: str, used: set[str]) -> None:
    case = stepped("chain.c", "x86_64", _KEPT)
    unwound = unwind([case], level, "--methods", methods)
    stacks = [each.stack for each in unwound if each.true_functions[0] == "leaf"]
    assert stacks
    assert {method for stack in stacks for method in stack.column("method")[1:5]} == used


def test_an_unknown_method_is_wrong_usage() -> None:
    assert "'luck' is not one of" in unspool("script", "-", "--methods", "cfi,luck", status=2).err
