"""The referee's own logic. Nothing here runs unspool."""

import io
import json
import struct
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks import referee
from benchmarks.referee.corpus import Snapshot, Truth
from benchmarks.referee.elf import Elf, Function
from benchmarks.referee.inputs.callchain import kernel_chain
from benchmarks.referee.inputs.corefile import core
from benchmarks.referee.inputs.levels import degrade, write_sysroot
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
# Each label is a symbol. `main` calls `branches`, which calls `callee`.
MIPS_BRANCHES = r"""
__asm__(".set push; .set noreorder; .globl branches; .type branches, @function; branches:\n"
        "move $8, $31\n"
        "bal 1f; nop; 1:\n"
        "bltzal $0, callee; nop\n"
        "pc_was_read: li $9, -1\n"
        "bgezl $9, 1f; annulled_by_sign: nop; nop; 1:\n"
        "beql $9, $0, 1f; annulled_by_equality: nop; nop; 1:\n"
        "blezl $9, 1f; likely_slot: nop; nop; 1:\n"
        "mtc1 $0, $f0; c.eq.s $fcc2, $f0, $f0\n"
        "bc1fl $fcc2, 1f; annulled_by_fpu: nop; nop; 1:\n"
        "bc1tl $fcc2, 1f; fpu_slot: nop; nop; 1:\n"
        "1: ll $10, 0($4); addiu $10, 1; sc $10, 0($4); beqz $10, 1b; nop\n"
        "call: bal callee; call_slot: li $9, 7\n"
        "returned: jr $8; nop\n"
        "callee: jr $31; return_slot: nop; .set pop");
void branches(int *counter);
int main(void) { int counter = 0; branches(&counter); return counter - 1; }
"""
# `jumper` leaves itself and `skipped` as libgcc enters a handler: its slot moves the stack pointer.
MIPS_JUMPS_OUT = r"""
__asm__(".set push; .set noreorder; .globl catcher; .type catcher, @function; catcher:\n"
        "move $8, $31; bal skipped; addiu $sp, -16\n"
        "landed: jr $8; addiu $sp, 16\n"
        "skipped: move $9, $31; bal jumper; call_slot: addiu $sp, -16; nop\n"
        "jumper: jr $9; jump_slot: addiu $sp, 16; .set pop");
void catcher(void);
int main(void) { catcher(); return 0; }
"""
MIPS_CALLS_OUT = """
#include <stdlib.h>
#include "common.h"
APART double twice(double x) { return x * 2; }
int main(void) { sink = (int)twice(strtod("1", NULL)); return 0; }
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


# GCC makes no tail calls in MIPS16.
@pytest.mark.parametrize("row", [row for row in referee.ARCHES if row != "mips16"])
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


def _at_labels(case: referee.Case) -> dict[str, list[tuple[dict[str, int], list[int]]]]:
    """The registers and true frames of the samples at each of the program's symbols."""
    program = case.modules[0]
    table = ELFFile(io.BytesIO(case.corpus.file(program.digest))).get_section_by_name(".symtab")
    samples = [(dict(each.registers), each.truth.frames) for each in case.snapshots()]
    return {
        symbol.name: [s for s in samples if s[1][0] == program.bias + symbol["st_value"]]
        for symbol in table.iter_symbols()
    }


@pytest.mark.parametrize("row", ["mips", "mips64el"])
def test_mips_samples_stand_in_the_delay_slots_that_run(row: str, tmp_path: Path) -> None:
    at = _at_labels(_record_relay(row, tmp_path, MIPS_BRANCHES))
    assert not at["annulled_by_sign"] + at["annulled_by_equality"] + at["annulled_by_fpu"]
    depths = {"pc_was_read": 2, "likely_slot": 2, "fpu_slot": 2, "return_slot": 3, "returned": 2}
    assert {label: len(at[label][0][1]) for label in depths} == depths

    (before, _), (restarting, callers) = at["call"]
    ((in_slot, frames),) = at["call_slot"]
    return_address = before["pc"] + 8
    assert before["r31"] != return_address == in_slot["r31"] == restarting["r31"]
    assert in_slot["r9"] == before["r9"], "the slot has not run"
    assert (before["cause"] >> 31, restarting["cause"] >> 31) == (0, 1)
    assert at["callee"][0][1][1:] == [return_address, frames[1]] == [return_address, callers[1]]


def test_the_slot_of_a_jump_out_of_frames_has_no_true_stack(tmp_path: Path) -> None:
    at = _at_labels(_record_relay("mips", tmp_path, MIPS_JUMPS_OUT))
    labels = ("call_slot", "jumper", "jump_slot", "landed")
    assert [[len(frames) for _, frames in at[label]] for label in labels] == [[3], [], [], [2]]


@pytest.fixture(scope="module")
def mips16_case(tmp_path_factory: pytest.TempPathFactory) -> referee.Case:
    return _record_relay("mips16", tmp_path_factory.mktemp("mips16"), MIPS_CALLS_OUT)


def test_the_mips16_bit_is_in_the_registers_and_not_in_the_truth(mips16_case: referee.Case) -> None:
    modes = set()
    for snapshot in mips16_case.snapshots():
        assert snapshot.truth.frames[0] == snapshot.registers["pc"] & ~1
        assert not any(address & 1 for address in snapshot.truth.frames)
        modes.add(snapshot.registers["pc"] & 1)
    assert modes == {0, 1}


def test_a_mips16_stub_that_calls_is_a_frame_and_a_lazy_stub_is_not(
    mips16_case: referee.Case,
) -> None:
    def name(address: int) -> str | None:
        module = mips16_case.module_at(address)
        function = module and mips16_case.symbols(module).at(address - module.bias)
        return function.name if function else None

    stacks = {tuple(map(name, record.truth.frames)) for record in mips16_case.records}
    # The C library has several names for strtod.
    callers = {stack[1:] for stack in stacks if (stack[0] or "").startswith("strto")}
    assert callers == {("__mips16_call_stub_df_0", "main")}


def test_a_mips_core_has_the_registers_where_linux_puts_them(
    mips16_case: referee.Case, tmp_path: Path
) -> None:
    snapshot = next(mips16_case.snapshots())
    data = core(mips16_case, snapshot, write_sysroot([mips16_case], "full", tmp_path), 1)
    status = next(next(ELFFile(io.BytesIO(data)).iter_segments()).iter_notes())["n_descdata"]
    assert len(status) == 256
    saved = struct.unpack_from(">45I", status, 72)
    assert [saved[n] for n in (35, 37, 40)] == [snapshot.registers[n] for n in ("r29", "r31", "pc")]


def test_a_level_spares_the_variables_that_lie_where_the_file_has_tables(
    mips16_case: referee.Case, tmp_path: Path
) -> None:
    """The loader's .bss, through which debuggers find the libraries, has the offsets of .pdr."""
    (loader,) = (module for module in mips16_case.modules if module.path.endswith("ld.so.1"))
    symbols = ELFFile(io.BytesIO(mips16_case.corpus.file(loader.digest)))
    (r_debug,) = symbols.get_section_by_name(".dynsym").get_symbol_by_name("_r_debug")
    binaries = write_sysroot([mips16_case], "bare", tmp_path)
    data = core(mips16_case, next(mips16_case.snapshots()), binaries, 1)
    (offset,) = ELFFile(io.BytesIO(data)).address_offsets(loader.bias + r_debug["st_value"])
    version, link_map = struct.unpack_from(">II", data, offset)
    assert version == 1 and link_map


def test_levels_remove_the_procedure_descriptors_of_mips(mips16_case: referee.Case) -> None:
    data = mips16_case.corpus.file(mips16_case.modules[0].digest)
    tables = {".pdr", ".mdebug.abi32"}
    assert tables <= {section.name for section in Elf(data).sections}
    assert not tables & {section.name for section in Elf(degrade(data, "notables").data).sections}


def test_perf_has_the_registers_of_32_bit_mips_with_their_sign() -> None:
    values = [referee.ARCHES[row].perf_value(1 << 31) for row in ("mips", "mips64el", "ppc32")]
    assert values == [0xFFFFFFFF80000000, 1 << 31, 1 << 31]
