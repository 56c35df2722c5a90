"""Each kind of frame that compilers make, unwound at every instruction by the code alone."""

import pytest

from benchmarks import referee
from benchmarks.referee.elf import Elf
from tests.support import ROWS
from tests.support.executed import Unwound, assert_exact, stepped, under, unwind

pytestmark = pytest.mark.rows_take_turns(3)

KINDS = (
    "epilogues",
    "shrink_wrapping",
    "saved_registers",
    "allocas",
    "realignment",
    "stack_probes",
    "switches",
    "computed_goto",
    "cold_parts",
    "literal_pools",
    "noreturn_calls",
    "never_returning",
)
_HARDENED = "-O2 -fstack-clash-protection -freorder-blocks-and-partition"
# Routines that work on their caller's frame, which these rows' builds must run through.
_HELPERS = {
    "i386": "__x86.get_pc_thunk",
    "ppc32": "_restgpr_",
    "ppc64": "_savegpr0_",
    "ppc64le": "_savegpr0_",
    "riscv64": "__riscv_save_",
    "riscv32": "__riscv_save_",
}


def _small(row: str) -> str:
    return "-Os -msave-restore" if row.startswith("riscv") else "-Os"


@pytest.fixture(scope="module", params=ROWS)
def row(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="module")
def builds(row: str) -> list[referee.Case]:
    if row == "mips16":  # for which GCC has no stack probes, and clang no working code
        return [stepped("frames.c", row, flags) for flags in ("-O2", "-Os")]
    return [
        stepped("frames.c", row, _HARDENED),
        stepped("frames.c", row, _small(row)),
        stepped("frames.c", row, clang=True),
    ]


@pytest.fixture(scope="module", params=["notables", "bare"])
def unwound(request: pytest.FixtureRequest, builds: list[referee.Case]) -> list[Unwound]:
    return unwind(builds, request.param, "--methods", "code")


@pytest.mark.parametrize("kind", KINDS)
def test_kind_is_exact(unwound: list[Unwound], kind: str) -> None:
    assert_exact(under(kind, unwound))


def test_main_is_exact_and_the_walk_reaches_the_entry_point(unwound: list[Unwound]) -> None:
    assert_exact([each for each in unwound if len(each.sample.truth.frames) == 1])
    assert {each.stack["end"] for each in unwound} == {"outermost"}


@pytest.mark.parametrize(("row", "helper"), _HELPERS.items())
def test_small_builds_run_through_helpers(row: str, helper: str) -> None:
    case = stepped("frames.c", row, _small(row))
    program = case.modules[0]
    functions = Elf(case.corpus.file(program.digest)).functions()
    entries = {program.bias + each.address for each in functions if each.name.startswith(helper)}
    assert entries & {record.truth.frames[0] for record in case.records}
