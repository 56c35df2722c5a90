"""The referee's own logic. Nothing here runs unspool."""

import json
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks import referee
from benchmarks.referee.corpus import Snapshot, Truth
from benchmarks.referee.elf import Elf, Function
from benchmarks.referee.inputs.callchain import kernel_chain
from benchmarks.referee.inputs.levels import degrade
from benchmarks.referee.inputs.samples import Sample, choose
from benchmarks.referee.scoring.product import read_frames
from benchmarks.referee.scoring.tailcalls import judge_trail
from benchmarks.referee.scoring.verdict import Frame, TailCall, judge
from benchmarks.referee.symbols import Symbols
from tests.support import require_row

DEMO = Path(__file__).resolve().parents[1] / "demo/sysroot/bin/sensors"
RELAY = """
#include "common.h"
APART int last(int n) { return sink = n; }
APART int second(int n) { return last(n + 2); }
APART int first(int n) { return second(n * 3); }
int main(void) { sink = first(1); return 0; }
"""


@pytest.mark.parametrize(
    ("addresses", "outcome", "good"),
    [
        ([1, 2, 3, 4], "exact", 4),
        ([1, 2, 3, 4, 99], "exact", 4),  # beyond main
        ([1, 3, 4], "exact", 3),  # without the trampoline
        ([1, 2], "short", 2),
        ([1, 2, 4], "wrong", 2),
        ([], "missing", 0),
    ],
)
def test_verdicts(addresses: list[int], outcome: str, good: int) -> None:
    verdict = judge(Truth([1, 2, 3, 4], trampolines=[1]), [Frame(a) for a in addresses])
    assert (verdict.outcome, verdict.good) == (outcome, good)


def test_a_wrong_frame_is_confident_unless_it_was_scanned() -> None:
    truth = Truth([1, 2], [])
    assert judge(truth, [Frame(1), Frame(9, "cfi")]).confident
    assert not judge(truth, [Frame(1), Frame(9, "scan")]).confident


def test_tail_call_frames_belong_to_the_callee_before_them() -> None:
    tail = {"kind": "tail-call", "address": "0x20", "module": "/a", "function_address": "0x8"}
    printed = [
        {"kind": "inline", "address": "0x10"},
        {"kind": "call", "address": "0x10"},
        tail,
        {"kind": "call", "address": "0x20"},
    ]
    assert read_frames(printed) == [Frame(0x10, "", (TailCall("/a", 8),)), Frame(0x20)]


@pytest.mark.parametrize(
    ("shown", "invented", "restored"),
    [
        ([20, 10], [], 2),
        ([10], [], 1),
        ([], [], 0),
        ([10, 20], [1], 1),  # out of order
        ([99, 10], [0], 1),  # never entered
        ([30], [0], 0),  # still running
        ([15], [], 0),  # entered, but has no name
        ([None], [0], 0),
    ],
)
def test_tail_call_judging(shown: list[int | None], invented: list[int], restored: int) -> None:
    verdict = judge_trail([10, 15, 20, 30], named={10, 20, 30}, current=30, shown=shown)
    assert verdict == (len(shown), invented, 2, restored)


def test_cold_parts_and_glue_are_not_functions_of_their_own() -> None:
    symbols = Symbols(
        [Function(0, 8, "f.cold"), Function(8, 8, "f"), Function(16, 8, "__f_veneer")]
    )
    assert [symbols.owner(address) for address in (4, 12, 20, 24)] == [8, 8, None, None]


@pytest.mark.parametrize(
    ("level", "left"),
    [
        ("full", {".text", ".symtab", ".eh_frame", ".debug_info"}),
        ("notables", {".text", ".symtab"}),
        ("bare", {".text"}),
    ],
)
def test_levels_remove_sections_and_keep_the_code(
    level: str, left: set[str], tmp_path: Path
) -> None:
    patched = tmp_path / "patched"
    patched.write_bytes(degrade(DEMO.read_bytes(), level).data)
    with DEMO.open("rb") as old, patched.open("rb") as new:
        before, after = ELFFile(old), ELFFile(new)
        names = {section.name for section in after.iter_sections()}
        assert names & {".text", ".symtab", ".eh_frame", ".debug_info"} == left
        code = [elf.get_section_by_name(".text").data() for elf in (before, after)]
        assert code[0] == code[1]
    assert Elf(patched.read_bytes()).build_id != Elf(DEMO.read_bytes()).build_id


def test_the_powerpc_chain_holds_the_link_register_even_when_stale() -> None:
    arch = referee.ARCHES["ppc32"]
    # Three frames, each a back chain word and the slot where its callee saves the link register.
    stack = bytearray(arch.words(0x1008, 0xBAD, 0x1010, 0x200, 0, 0x300))
    registers = {"pc": 0x110, "lr": 0x108, "r1": 0x1000}
    snapshot = Snapshot(0, registers, {0x1000: stack}, Truth([], []))
    assert kernel_chain(arch, snapshot) == [0x110, 0x108, 0x200, 0x300]


def _record_relay(row: str, folder: Path, text: str = RELAY) -> referee.Case:
    require_row(row)
    (folder / "relay.c").write_text(text)
    return referee.record_program(folder / "relay.c", row, folder)


def _starts(case: referee.Case) -> dict[str, int]:
    return {f.name: f.address for f in Elf(case.corpus.file(case.modules[0].digest)).functions()}


def _innermost_name(sample: Sample) -> str | None:
    program = sample.case.modules[0]
    function = sample.case.symbols(program).at(sample.truth.frames[0] - program.bias)
    return function.name if function else None


@pytest.mark.parametrize("row", referee.ARCHES)
def test_executed_tail_calls_are_told_from_invented_ones(row: str, tmp_path: Path) -> None:
    case = _record_relay(row, tmp_path)
    starts = _starts(case)
    sample = [sample for sample in choose([case]) if _innermost_name(sample) == "last"][-1]
    pc, in_main = sample.truth.frames

    def counts(*names: str) -> tuple[int, ...]:
        calls = tuple(TailCall(case.program, starts[name]) for name in names)
        tally = referee.Tally(row, "full", judges_tail_calls=True)
        tally.add(sample, [Frame(pc, "", calls), Frame(in_main)])
        assert ("invented tail call" in referee.as_text(tally, 1)) == bool(tally.inventions)
        return tuple(tally.counts[f"tail_{key}"] for key in ("invented", "restored", "executed"))

    assert counts("second", "first") == (0, 2, 2)
    assert counts("main", "first") == (1, 1, 2)


def test_a_changed_program_is_recorded_again(tmp_path: Path) -> None:
    assert "first" in _starts(_record_relay("ppc32", tmp_path))
    assert "start" in _starts(_record_relay("ppc32", tmp_path, RELAY.replace("first", "start")))


def test_scoring_runs_the_command_and_reports_its_failure(tmp_path: Path) -> None:
    case = _record_relay("ppc32", tmp_path)
    samples = choose([case])
    frames = [{"address": hex(address)} for address in samples[0].truth.frames]
    line = json.dumps({"time_ns": samples[0].time_ns, "frames": frames})
    script = f"import sys; assert '--methods' in sys.argv; print({line!r})"
    command = [sys.executable, "-c", script]
    tally = referee.score([case], "bare", command, ["--methods", "code"])
    assert (tally.counts["exact"], tally.counts["missing"]) == (1, len(samples) - 1)
    with pytest.raises(referee.RefereeError, match="exit status 1"):
        referee.score([case], "bare", command)
