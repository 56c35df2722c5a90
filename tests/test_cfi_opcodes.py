"""Each call frame instruction of DWARF 5, section 6.4.2, assembled by hand for x86_64.

A case is a function of nops, stopped at its fifth. Its stack is full of distinct return addresses,
so the caller that unspool finds tells which word it read. The data alignment is -8.
"""

import pytest

from tests.support import STACK, PerfData, Stack
from tests.support.chain import chain, marks

# The instructions, and the word that then holds the return address, just under the CFA.
# At first the CFA is rsp + 8. rbx (3) points at word 2, and rbp (6) at word 1.
FRAME_BASES = {
    "nop": ("00", 0),
    "def_cfa": ("0c 03 10", 3),
    "def_cfa_sf": ("12 03 7d", 4),
    "def_cfa_register": ("0e 18 0d 06", 3),
    "def_cfa_offset": ("0e 88 01", 16),
    "def_cfa_offset_sf": ("13 7b", 4),
    "def_cfa_expression": ("0f 02 73 20", 5),
    "def_cfa after an expression": ("0f 02 73 20 0c 07 10", 1),
    "advance_loc": ("44 0e 10 41 0e 18", 1),
    "advance_loc1": ("02 04 0e 10 02 01 0e 18", 1),
    "advance_loc2": ("03 04 00 0e 10 03 00 01 0e 18", 1),
    "advance_loc4": ("04 04 00 00 00 0e 10 04 00 00 01 00 0e 18", 1),
    "remember_state": ("0e 10 0a 0e 20", 3),
    "restore_state": ("0e 10 0a 0c 03 20 0b", 1),
    "restore_state, nested": ("0e 10 0a 0e 18 0a 0e 20 0b 0b", 1),
    "restore_state keeps the location": ("0e 10 0a 43 0b 42 0e 20", 1),
    "GNU_args_size": ("2e 0e 0e 10", 1),
}
_HIGH_CFA = "0e c0 02 90 28 14 07 27"  # word 40; the return address and rsp are as before
# The instructions, and the word that rbp then points at in the caller.
# Word 32 + n points at word n, and the CFA is the address of word 1.
REGISTERS = {
    "no rule": ("00", 1),
    "offset": (f"{_HIGH_CFA} 86 03", 5),
    "offset_extended": (f"{_HIGH_CFA} 05 06 02", 6),
    "offset_extended_sf": ("11 06 5a", 7),
    "GNU_negative_offset_extended": ("2f 06 27", 8),
    "val_offset": (f"{_HIGH_CFA} 14 06 1f", 9),
    "val_offset_sf": ("15 06 77", 10),
    "register": ("09 06 03", 2),
    "expression": ("10 06 03 23 d0 02", 11),
    "val_expression": ("16 06 02 23 58", 12),
    "same_value": ("09 06 03 08 06", 1),
    "restore": ("09 06 03 c6", 1),
    "restore_extended": ("09 06 03 06 06", 1),
    "restore_state brings back registers": ("09 06 03 0a 15 06 77 0b", 2),
    "a vector register": ("05 c8 01 02", 1),
}
OTHERS = {"undefined register": "07 06", "undefined return address": "07 10"}
_VIA_BP = """
    func via_bp; .cfi_startproc; .cfi_def_cfa 6, 8
    call bare; via_bp_return: ud2
    .cfi_endproc; endfunc via_bp
"""

Unwound = tuple[dict[str, Stack], list[int]]


@pytest.fixture(scope="module")
def unwound(tmp_path_factory: pytest.TempPathFactory) -> Unwound:
    cases = {name: code for name, (code, _) in (FRAME_BASES | REGISTERS).items()} | OTHERS
    functions = "".join(
        f"func case{n}; .cfi_startproc; .cfi_escape {str(list(bytes.fromhex(code)))[1:-1]}\n"
        f".fill 8, 1, 0x90; ud2; .cfi_endproc; endfunc case{n}\n"
        for n, code in enumerate(cases.values())
    )
    program = chain("x86_64", tmp_path_factory.mktemp("opcodes"), _VIA_BP + functions)
    recording = PerfData.of(program)
    for n, name in enumerate(cases):
        words = [*marks(program, 32), *range(STACK, STACK + 8 * 32, 8)]
        if name not in FRAME_BASES:
            words[0] = program["via_bp_return"]
        recording.sample(program[f"case{n}"] + 4, words, {"bp": STACK + 8, "bx": STACK + 16})
    stacks = recording.unwind("--sysroot", program.sysroot, "--methods=cfi")
    return dict(zip(cases, stacks, strict=True)), marks(program)


@pytest.mark.parametrize("name", FRAME_BASES)
@pytest.mark.pitfall("remembered rows")
def test_the_frame_base(name: str, unwound: Unwound) -> None:
    stacks, returns = unwound
    assert stacks[name].addresses[1:] == [returns[FRAME_BASES[name][1]]]
    assert stacks[name].column("method") == ["context", "cfi"]


@pytest.mark.parametrize("name", REGISTERS)
def test_a_saved_register(name: str, unwound: Unwound) -> None:
    stacks, returns = unwound
    assert stacks[name].addresses[2:] == [returns[REGISTERS[name][1]]]


@pytest.mark.pitfall("frame base by expression")
def test_an_undefined_register_is_not_used(unwound: Unwound) -> None:
    stack = unwound[0]["undefined register"]
    assert stack.functions[1] == "via_bp"
    assert "cfi" not in stack.column("method")[2:]


def test_an_undefined_return_address_is_the_end(unwound: Unwound) -> None:
    stack = unwound[0]["undefined return address"]
    assert (len(stack.addresses), stack["end"]) == (1, "outermost")
