"""The walk's checks, and each reason for which it ends."""

from collections.abc import Mapping
from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import ROWS, STACK, PerfData, Program, Stack, require_row
from tests.support.chain import (
    DIALECTS,
    FRAME,
    JUNK,
    chain,
    frames,
    in_leaf,
    is_whole,
    just_called,
    returns,
)
from tests.support.command import completed

_ANONYMOUS = 0x6000_0000


def _ends_in_a_call(row: str) -> str:
    sp, return_column, call, prologue, _ = DIALECTS[row]
    return f"""
        func doomed; .cfi_startproc; {prologue}; .cfi_def_cfa {sp}, {FRAME}
        .cfi_offset {return_column}, -{referee.ARCHES[row].word}; {call} leaf
        .cfi_endproc; endfunc doomed
        doomed_return: framed neighbour, bare
    """


@pytest.fixture(scope="module", params=ROWS)
def program(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Program:
    return chain(request.param, tmp_path_factory.mktemp("walk"), _ends_in_a_call(request.param))


@pytest.fixture(scope="module")
def stacks(program: Program) -> dict[str, Stack]:
    recording, names = PerfData.of(program), []
    recording.mmap("//anon", _ANONYMOUS, 0x1000)
    recording.mmap("/lib/absent.so", _ANONYMOUS + 0x1000, 0x1000)

    def add(
        name: str,
        stack: bytes,
        pc: int = program["leaf_return"],
        registers: Mapping[str, int] | None = None,
        cut: bool = False,
    ) -> None:
        names.append(name)
        recording.sample(pc, stack, registers, cut=cut)

    def returning_to(address: int) -> bytes:
        return recording.arch.words(*[JUNK] * (FRAME // recording.arch.word - 1), address)

    pushed, link = just_called(program, "middle")
    whole = frames(program, "middle", "root")
    add("junk", returning_to(JUNK))
    add("not after a call", returning_to(program.pointer("leaf")))
    add("whole", whole + frames(program, "middle", "leaf"))
    add("recursion", frames(program, "middle", "middle", "middle", "root"))
    add("last call", frames(program, "doomed", "root"))
    add("stale link", whole, registers={"link": program.pointer("leaf_return")})
    add("frameless", pushed + frames(program, "root"), program["bare"], link)
    add("null", pushed + frames(program, "root"), 0, link)
    add("zero", frames(program, "doomed") + returning_to(0))
    add("zeroed", frames(program, "middle") + returning_to(0))
    add("cut", frames(program, "middle"), cut=True)
    add("top", frames(program, "middle"))
    add("empty", b"")
    add("anonymous", returning_to(JUNK), _ANONYMOUS + 16)
    add("absent", returning_to(_ANONYMOUS + 0x1010))
    each_alone = "--methods", "cfi,exidx,code,frame-pointer,scan"
    return dict(
        zip(names, recording.unwind("--sysroot", program.sysroot, *each_alone), strict=True)
    )


@pytest.mark.parametrize(
    ("name", "functions", "end"),
    [
        ("whole", ["leaf", "middle", "root"], "outermost"),
        ("recursion", ["leaf", "middle", "middle", "middle", "root"], "outermost"),
        ("last call", ["leaf", "doomed", "root"], "outermost"),
        ("stale link", ["leaf", "middle", "root"], "outermost"),
        ("frameless", ["bare", "middle", "root"], "outermost"),
        ("null", [None, "middle", "root"], "outermost"),
        ("zero", ["leaf", "doomed"], "outermost"),  # which nothing calls
        ("zeroed", ["leaf", "middle"], "bad-frame"),
        ("cut", ["leaf", "middle"], "stack-truncated"),
        ("top", ["leaf", "middle"], "unreadable-memory"),
        ("empty", ["leaf"], "no-stack"),
        ("junk", ["leaf"], "bad-frame"),
        ("not after a call", ["leaf"], "bad-frame"),
        ("anonymous", [None], "no-rule"),
        ("absent", ["leaf", None], "missing-binary"),
    ],
)
def test_frames_and_end(
    name: str, functions: list[str], end: str, stacks: dict[str, Stack]
) -> None:
    assert (stacks[name].functions, stacks[name]["end"]) == (functions, end)


def test_addresses(program: Program, stacks: dict[str, Stack]) -> None:
    assert stacks["null"].addresses == [0, *returns(program, "middle", "root")]
    offsets = [program[f"{name}_return"] - program[name] for name in ("leaf", "doomed", "root")]
    assert stacks["last call"].column("function_offset") == offsets


@pytest.mark.pitfall("signed return addresses")
def test_a_signature_is_taken_off_a_return_address(tmp_path: Path) -> None:
    program = chain("aarch64", tmp_path)
    recording = PerfData.of(program)
    for signature in (0x6A << 48, 0x1234 << 39):  # with 48 bits of address, and with 39
        signed = [address | signature for address in returns(program, "middle", "root")]
        recording.sample(program["leaf_return"], [0, 0, 0, signed[0], 0, 0, 0, signed[1]])
    stacks = recording.unwind("--sysroot", program.sysroot)
    assert [is_whole(program, stack) for stack in stacks] == [True, True]


@pytest.mark.pitfall("signed return addresses")
def test_a_program_that_signs_its_return_addresses(tmp_path: Path) -> None:
    require_row("aarch64")
    (source := tmp_path / "signs.c").write_text("""
        #include "common.h"
        APART int descend(int n) { return n ? opaque(descend(n - 1)) + 1 : 0; }
        int main(void) { sink = descend(3); return 0; }
    """)
    flags = "-O2 -mbranch-protection=standard"
    case = referee.record_program(source, "aarch64", tmp_path, flags, static=True, cpu="max")
    assert any(snapshot.registers["x30"] >> 48 for snapshot in case.snapshots())
    tally = referee.score([case], "full", completed)
    assert tally.share("exact") == 1, referee.as_text(tally, 3)


@pytest.mark.parametrize(
    ("row", "kernel", "abi", "aliases"),
    [
        ("i386", "x86_64", 1, {}),
        ("thumb", "aarch64", 1, {"x13": "sp", "x14": "link", "x15": "pc"}),
        ("ppc32", "ppc64", 1, {}),
        ("riscv32", "riscv64", 2, {}),
    ],
)
def test_a_32_bit_process_beside_a_64_bit_one(
    row: str, kernel: str, abi: int, aliases: dict[str, str], tmp_path: Path
) -> None:
    narrow, wide = chain(row, tmp_path / "narrow"), chain(kernel, tmp_path / "wide")
    narrow.file.rename(wide.sysroot / "bin/narrow")
    narrow, recording = Program(row, wide.sysroot, "/bin/narrow"), in_leaf(wide)
    pushed, link = just_called(narrow, "middle")
    registers = {"sp": STACK, "pc": narrow["bare"], **link}
    registers |= {alias: registers[name] for alias, name in aliases.items()}
    recording.run(narrow, pid=7)
    recording.sample(narrow["bare"], pushed + frames(narrow, "root"), registers, abi=abi, pid=7)
    first, second = recording.unwind("--sysroot", wide.sysroot)
    assert is_whole(wide, first)
    assert (second.functions, second["end"]) == (["bare", "middle", "root"], "outermost")
