"""Samples of Go on the thread's own stack, against the calls in the program's source."""

import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.go_shares import PROGRAM
from tests.support import output, require, script, unspool
from tests.support.command import Stack
from tests.support.faults import require_native
from tests.support.placing import sstrip
from tests.support.recording import require_sampling

_ROOT = "main.round main.main runtime.main runtime.goexit"
_INTO_C = "runtime.asmcgocall runtime.cgocall"
_CALLS = {  # all that the source makes among its own functions
    "main.main": {"main.round", "main.cpuSeconds"},
    "main.round": {
        f"main.{name}" for name in ("left", "right", "allocate", "plain", "library", "one", "other")
    },
    "main.left": {"main.clock"},
    "main.right": {"main.clock"},
    "main.plain": {"main._Cfunc_plain_c"},
    "main.one": {"main.shared"},
    "main.other": {"main.shared"},
    "main.library": {"main._Cfunc_library_c"},
    "main.shared": {"main._Cfunc_shared_c"},
    "main.grow": {"main.recurse"},
    "main.recurse": {"main.recurse"},
}


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require("go")
    require_native()
    require_sampling()
    file = tmp_path_factory.mktemp("go") / "switches"
    output("go", "build", "-buildvcs=false", "-o", file, cwd=PROGRAM)
    return file


def _recorded(program: Path, *options: str, argument: object = 0.6) -> list[Stack]:
    path = program.with_suffix(".data")
    unspool("record", "-F", 2000, *options, "-o", path, "--", program, argument)
    return script(path)


@pytest.fixture(scope="module")
def stacks(program: Path) -> list[Stack]:
    return _recorded(program)


@pytest.fixture(scope="module")
def ways(program: Path) -> list[Stack]:
    return _recorded(program, argument="ways")


def _from(stacks: list[Stack], first: str) -> list[tuple[str, str]]:
    """The frames from this function outward, and the end, of each stack that calls from it.

    The innermost frame calls nothing, though it may be the same function: the collector, which
    runs under `systemstack`, calls `systemstack` again.
    """
    found = [
        (" ".join(map(str, names[names.index(first, 1) :])), stack["end"])
        for stack in stacks
        if first in (names := stack.functions)[1:]
    ]
    assert len(found) > 3, f"too few samples are under {first}"
    return found


def _under(stacks: list[Stack], function: str) -> list[Stack]:
    return [stack for stack in stacks if function in stack.functions]


def _check_crossings(stacks: list[Stack]) -> None:
    clock = set(_from(stacks, "time.Now"))
    ways = {f"time.Now main.clock main.{side} {_ROOT}" for side in ("left", "right")}
    assert clock >= {(way, "outermost") for way in ways}
    for name in "plain", "library":
        expected = f"{_INTO_C} main._Cfunc_{name}_c main.{name} {_ROOT}", "outermost"
        in_c = _from(_under(stacks, f"{name}_c"), "runtime.asmcgocall")
        assert {each for each in in_c if each[1] != "stack-truncated"} == {expected}


def test_the_vdso_and_c_lead_back_to_the_goroutine(stacks: list[Stack]) -> None:
    _check_crossings(stacks)
    stopped = [s for s in stacks if s.functions[-1:] == ["time.now"]]
    assert len(stopped) < len(_under(stacks, "time.now")) / 100


def test_the_system_stack_leads_back_to_the_function_that_holds_the_closure(
    stacks: list[Stack],
) -> None:
    """In the runtime's source, F calls `systemstack(func() {...})`, whose name is F.funcN."""
    ends = Counter[str]()
    for stack in _under(stacks, "runtime.systemstack"):
        names = stack.functions
        at = names.index("runtime.systemstack")
        if at and (closure := re.fullmatch(r"(runtime\..*)\.func\d+", names[at - 1] or "")):
            ends[stack["end"]] += 1
            if stack["end"] == "outermost":
                assert closure[1].rpartition(".")[2] in names[at + 1], names
                assert names[-1] == "runtime.goexit"
    assert ends["outermost"] > max(10, 0.9 * ends.total())  # the collector may move a stack


def test_no_call_is_shown_that_the_source_does_not_make(stacks: list[Stack]) -> None:
    for stack in stacks:
        names = stack.functions if stack["end"] != "guessed" else []
        for callee, caller in pairwise(names):
            if caller in _CALLS and (callee or "").startswith("main."):
                assert callee in _CALLS[caller], names


def test_a_growing_stack_is_not_called_whole(stacks: list[Stack]) -> None:
    """The chain lacks the function whose prologue ran, and its caller. Newer releases have none."""
    growing = _under(_under(stacks, "runtime.copystack"), "runtime.morestack")
    assert growing and {stack["end"] for stack in growing} <= {"guessed", "unreadable-memory"}


def test_without_the_chain_neither_of_two_possible_callers_is_shown(stacks: list[Stack]) -> None:
    """`shared_c` overwrites the frame pointer, and is reached in two ways of the same depth."""
    found = set(_from(_under(stacks, "shared_c"), "runtime.asmcgocall"))
    certain = f"{_INTO_C} main._Cfunc_shared_c main.shared"
    by_chain = {(f"{certain} main.{way} {_ROOT}", "outermost") for way in ("one", "other")}
    assert found - by_chain == {(f"{certain} {_ROOT}", "guessed")}


@pytest.mark.parametrize("function", ["main.(*table).Convert", "main.withPointer"])
def test_the_code_leads_past_a_method_or_closure_that_is_only_called_directly(
    ways: list[Stack], function: str
) -> None:
    whole = f"{function} main.ways main.main runtime.main runtime.goexit", "outermost"
    assert set(_from(_under(ways, "runtime.asmcgocall"), function)) == {whole}


def test_a_method_that_an_interface_may_call_is_not_given_its_direct_caller(
    ways: list[Stack],
) -> None:
    found = set(_from(_under(ways, "job_c"), "main.(*job).Run"))
    by_chain = "main.(*job).Run main.dynamic main.ways main.main runtime.main runtime.goexit"
    assert found - {(by_chain, "outermost")} == {("main.(*job).Run", "unreadable-memory")}


def test_a_callback_that_lacks_its_frames_in_c_is_not_called_whole(ways: list[Stack]) -> None:
    called_back = _under(ways, "main.calledBack")
    assert not _under(called_back, "calling_back_c")  # which is on the stack that is not copied
    root = "main.callingBack main.ways main.main runtime.main runtime.goexit"
    assert set(_from(called_back, "main.callingBack")) == {(root, "guessed")}


def test_a_raw_recording_holds_the_chain(program: Path) -> None:
    _check_crossings(_recorded(program, "--raw"))


def test_a_program_with_no_section_headers(program: Path) -> None:
    bare = Path(shutil.copy(program, program.with_name("bare")))
    sstrip(bare)
    expected = f"time.Now main.clock main.left {_ROOT}", "outermost"
    assert expected in _from(_recorded(bare), "time.Now")


def _perf(program: Path, call_graph: str) -> Path:
    require("perf")
    path = program.with_name(f"{call_graph}.data")
    options = "-q", "-N", "-e", "cpu-clock:u", "-F", 2000, "--call-graph", call_graph
    # With one processor, the collector's background worker hardly runs.
    output("env", "GOMAXPROCS=2", "perf", "record", *options, "-o", path, program, 0.4)
    return path


def test_perfs_chains_get_the_callers_that_they_skip(program: Path) -> None:
    stacks = script(_perf(program, "fp"))
    callers = {
        way.split()[1]
        for way, _ in _from(_under(stacks, "runtime.gcBgMarkWorker.func2"), "runtime.systemstack")
    }
    assert callers == {"runtime.gcBgMarkWorker"}
    assert all(
        s.functions[-1] == "runtime.mcall"
        for s in _under(stacks, "runtime.park_m")
        if "runtime.mcall" in s.functions
    )


def test_without_a_chain_the_summary_says_how_to_get_one(program: Path) -> None:
    advice = unspool("report", _perf(program, "dwarf"), "--no-inline").err
    assert "where Go changes stacks" in advice and "`unspool record`" in advice
