"""Each operation of DWARF 5, section 2.5, that call frame information may use.

A case's value picks one of a row of return addresses, so the caller that unspool finds tells it.
"""

import pytest

from benchmarks.referee import ARCHES
from tests.support import STACK, PerfData, Stack
from tests.support.chain import DIALECTS, MARK, chain, marks

_NAMED = (
    "03 addr; 06 deref; 08 const1u const1s const2u const2s const4u const4s const8u const8s constu "
    "consts dup drop over pick swap rot; 19 abs and div minus mod mul neg not or plus plus_uconst "
    "shl shr shra xor bra eq ge gt le lt ne skip; 74 breg4; 92 bregx; 94 deref_size; 96 nop"
)
OPCODES = {f"lit{n}": 0x30 + n for n in range(32)} | {
    name: int(first, 16) + n
    for first, *names in map(str.split, _NAMED.split(";"))
    for n, name in enumerate(names)
}
# An operand is VALUE:BYTES, or a byte. Register 4 points at a 7 and a word whose bytes are 9.
VALUES = {
    "lit0": 0,
    "lit31": 31,
    "addr 40:word": 40,
    "const1u 150": 150,
    "const1s -3 lit10 plus": 7,
    "const2u 0x8005:2 const2u 0x8000:2 minus": 5,
    "const2u 0x8000:2 lit0 gt": 1,
    "const2s -300:2 abs lit3 div": 100,
    "const4u 0x6000000:4 lit24 shr": 6,
    "const4s -9:4 neg": 9,
    "const8u 12:8": 12,
    "const8s -13:8 neg": 13,
    "constu 0x82 0x01": 130,
    "consts 0xFF 0x7E neg": 129,
    "lit3 dup mul": 9,
    "lit3 lit4 drop": 3,
    "lit3 lit4 over": 3,
    "lit3 lit4 lit5 pick 2": 3,
    "lit3 lit8 swap minus": 5,
    "lit1 lit2 lit3 rot": 2,
    "lit1 lit2 lit3 rot drop": 1,
    "lit1 lit2 lit3 rot drop drop": 3,
    "lit6 abs": 6,
    "lit12 lit10 and": 8,
    "lit12 lit10 or": 14,
    "lit12 lit10 xor": 6,
    "lit14 neg lit4 div neg": 3,
    "lit14 lit4 mod": 2,
    "const1s -8 not": 7,
    "lit1 plus_uconst 0x80 0x01": 129,
    "lit3 lit2 shl": 12,
    "lit16 neg lit2 shra neg": 4,
    "lit16 neg lit2 shr lit0 gt": 1,
    "lit4 lit1 bra 1:2 lit5": 4,
    "lit4 lit0 bra 1:2 lit5": 5,
    "lit4 skip 1:2 lit5": 4,
    "lit0 lit5 swap plus_uconst 3 swap lit1 minus dup bra -10:2 drop": 15,
    "lit2 nop": 2,
    "breg4 0 deref": 7,
    "breg4 12 breg4 0x7E minus": 14,
    "bregx 5 0x7F": 19,  # register 5 holds 20
    "breg4 0 plus_uconst word deref_size 2 lit8 shr": 9,
    **{
        f"const1s {a} const1s {b} {name}": int(getattr(a, f"__{name}__")(b))
        for name in ("eq", "ge", "gt", "le", "lt", "ne")
        for a, b in ((-1, 1), (1, 1), (1, -1))
    },
}
FAULTS = (
    "lit1 lit0 div",
    "lit1 lit0 mod",
    "drop drop",
    "pick 9",
    "skip -3:2",
    "skip 900:2",
    "lit0 skip -4:2",
    "0xFF",
    "lit0 deref",
    "breg4 0 deref_size 3",
)
# The names of DWARF's registers 3, 4 and 5. On i386, 4 is the stack pointer.
_REGISTERS = {"x86_64": "bx si di", "i386": "bx sp bp", "ppc32": "r3 r4 r5", "ppc64": "r3 r4 r5"}

Unwound = tuple[dict[str, Stack], list[int]]


def _encoded(row: str, text: str) -> bytes:
    arch, code = ARCHES[row], b""
    for word in text.replace("word", str(arch.word)).split():
        value, _, size = word.partition(":")
        number, length = OPCODES.get(value) or int(value, 0), int(size or 1)
        code += (number % 256**length).to_bytes(length, arch.order)
    return code


@pytest.fixture(scope="module", params=_REGISTERS)
def unwound(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Unwound:
    row, cases, functions = request.param, [*VALUES, *FAULTS], ""
    dialect = DIALECTS[row]
    for n, text in enumerate(cases):
        code = _encoded(row, f"{text} lit{MARK} mul bregx 3 0 plus")
        rule = [0x16, dialect.return_column, len(code), *code]  # DW_CFA_val_expression
        functions += f"func case{n}; .cfi_startproc; .cfi_escape {str(rule)[1:-1]}\n"
        functions += f"{dialect.trap}; .cfi_endproc; endfunc case{n}\n"
    program = chain(row, tmp_path_factory.mktemp("expressions"), functions)
    recording = PerfData.of(program)
    registers = dict(zip(_REGISTERS[row].split(), (program["mark"], STACK, 20), strict=True))
    for n in range(len(cases)):
        recording.sample(
            program[f"case{n}"], [7, 0x0909090909090909 >> 64 - 8 * ARCHES[row].word], registers
        )
    stacks = recording.unwind("--sysroot", program.sysroot, "--methods=cfi")
    return dict(zip(cases, stacks, strict=True)), marks(program)


@pytest.mark.pitfall("frame base by expression")
def test_values(unwound: Unwound) -> None:
    stacks, returns = unwound
    found = {text: [returns.index(at) for at in stacks[text].addresses[1:]] for text in VALUES}
    assert found == {text: [value] for text, value in VALUES.items()}


def test_a_faulty_expression_gives_no_frame(unwound: Unwound) -> None:
    stacks, _ = unwound
    assert {text: len(stacks[text].addresses) for text in FAULTS} == dict.fromkeys(FAULTS, 1)
    assert "outermost" not in {stacks[text]["end"] for text in FAULTS}
