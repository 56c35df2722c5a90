"""`perf record --call-graph lbr`: the calls in progress, from the processor's branch records."""

from pathlib import Path

import pytest

from tests.support import Event, PerfData, Program, output, script, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain, returns
from tests.support.tools import require_perf

_USER_CALL_STACK, _CALL_SIZE = 1 | 1 << 11, 5
_LBR = Event(
    "cycles", perf.BASIC | perf.CALLCHAIN | perf.BRANCH_STACK, branch_format=_USER_CALL_STACK
)
_CALLEES = {"leaf": "bare", "middle": "leaf", "root": "middle"}
_INDIRECT = "func indirect; call *0x100(%rax,%r9,8); indirect_return: ud2; endfunc indirect"


def _sample(recording: PerfData, program: Program, *callers: str, **fields: object) -> None:
    """In `bare`. The kernel's own chain holds a false caller, as it does with no frame pointers."""
    calls = [(program[f"{c}_return"] - _CALL_SIZE, program[_CALLEES[c]]) for c in callers]
    fields = {"chain": [perf.IN_USER, program["bare"], program["mark"]], **fields}
    recording.sample(program["bare"], parts=recording.call_stack(*calls), **fields)


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_the_calls_become_return_addresses(row: str, tmp_path: Path) -> None:
    program = chain(row, tmp_path)
    recording = PerfData.of(program, _LBR)
    _sample(recording, program, "leaf", "middle", "root")
    _sample(recording, program, "leaf", "middle")  # the oldest record has been overwritten
    _sample(recording, program, "leaf", "root")  # one was lost to a signal's return
    _sample(recording, program)
    stacks = recording.unwind("--sysroot", program.sysroot)
    whole = [program["bare"], *returns(program, "leaf", "middle", "root")]
    assert [stack.addresses for stack in stacks] == [whole, whole[:3], whole[:2], whole[:1]]
    assert [stack["end"] for stack in stacks] == ["outermost", *["callchain"] * 3]
    err = unspool("report", recording.write(tmp_path), "--sysroot", program.sysroot).err
    assert "callchain: the processor's branch records" in err and "frame pointers" not in err


def test_perf_names_the_same_functions(tmp_path: Path) -> None:
    require_perf()
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, _LBR)
    recording.build_ids.clear()
    _sample(recording, program, "leaf", "middle", "root")
    path = recording.write(tmp_path)
    theirs = output("perf", "script", "-F", "ip,sym", "--symfs", program.sysroot, "-i", path)
    assert script(path, "--sysroot", program.sysroot)[0].functions == theirs.split()[1::2]


def test_an_indirect_call_and_a_sample_in_the_kernel(tmp_path: Path) -> None:
    program, in_kernel = chain("x86_64", tmp_path, _INDIRECT), 0xFFFF_FFFF_8100_0010
    recording = PerfData.of(program, _LBR)
    parts = recording.call_stack((program["indirect"], program["bare"]))
    for user_part in [perf.IN_USER, program["bare"]], [perf.IN_USER, 0]:
        entries = [perf.IN_KERNEL, in_kernel, *user_part]
        recording.sample(in_kernel, chain=entries, mode=perf.KERNEL_MODE, parts=parts)
    expected = [in_kernel, program["bare"], program["indirect_return"]]
    assert [s.addresses for s in recording.unwind("--sysroot", program.sysroot)] == [expected] * 2


def test_a_precise_address_is_taken_only_if_the_records_are_of_its_time(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, _LBR)
    later = {
        "chain": [perf.IN_USER, program["leaf_return"]],
        "mode": perf.USER_MODE | perf.EXACT_IP,
    }
    _sample(recording, program, "leaf", "middle", "root", **later)
    _sample(recording, program, "middle", "root", **later)
    stacks = recording.unwind("--sysroot", program.sysroot)
    assert [s.functions for s in stacks] == [["bare", *_CALLEES], [*_CALLEES]]


def test_without_the_binary_the_calls_keep_their_own_addresses(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, _LBR)
    _sample(recording, program, "leaf", "middle", "root")
    calls = [address - _CALL_SIZE for address in returns(program, "leaf", "middle", "root")]
    (stack,) = recording.unwind()
    assert (stack.addresses[1:], stack["end"]) == (calls, "callchain")


def test_other_branch_records_are_no_stack(tmp_path: Path) -> None:
    program, any_branch = chain("x86_64", tmp_path), 1 | 1 << 3
    recording = PerfData.of(program, Event(fields=_LBR.fields, branch_format=any_branch))
    _sample(recording, program, "leaf", "middle")
    assert recording.unwind("--sysroot", program.sysroot)[0].functions == ["bare", "marks"]
