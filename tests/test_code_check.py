"""`unspool check`, on functions whose tables are right, wrong or absent by construction."""

import json
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import LIBC_ROWS, assemble, build, library, refusal, unspool
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary

_SOURCE = """
    func leaf; .cfi_startproc; ret; .cfi_endproc; endfunc leaf

    func right; .cfi_startproc
    push %rbx; .cfi_adjust_cfa_offset 8
    call leaf
    pop %rbx; .cfi_adjust_cfa_offset -8
    ret; .cfi_endproc; endfunc right

    func no_epilogue; .cfi_startproc
    push %rbx; .cfi_adjust_cfa_offset 8
    call leaf
    pop %rbx
    its_return: ret; .cfi_endproc; endfunc no_epilogue

    func forgetful; .cfi_startproc
    push %rbx
    its_call: call leaf
    pop %rbx
    ret; .cfi_endproc; endfunc forgetful

    func bare; sub $24, %rsp; inside: call leaf; add $24, %rsp; ret; endfunc bare

    func lost; sub %rdi, %rsp; xor %edi, %edi; call leaf; ud2; endfunc lost
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return assemble("x86_64", tmp_path_factory.mktemp("check"), _SOURCE)


def _findings(*arguments):
    lines = unspool("check", "--json", *arguments).out.splitlines()
    return {found["function"]: found for found in map(json.loads, lines)}


def test_each_function_gets_its_method_and_verdict(program):
    found = _findings(program.file)
    expected = {
        "leaf": ("cfi", "good"),
        "right": ("cfi", "good"),
        "no_epilogue": ("cfi", "calls-only"),
        "forgetful": ("cfi", "wrong-tables"),
        "bare": ("code", "no-tables"),
        "lost": ("code", "guess"),
    }
    assert {name: (found[name]["method"], found[name]["verdict"]) for name in expected} == expected
    assert found["bare"]["function_address"] == hex(program["bare"])


def test_disagreements_say_where_and_how(program):
    found = _findings("--problems", program.file)
    assert set(found) == {"no_epilogue", "forgetful", "lost"}
    assert found["no_epilogue"]["disagreements"] == [
        {
            "address": hex(program["its_return"]),
            "at_call": False,
            "about": "cfa",
            "table": "cfa=rsp+16 return=[cfa-8]",
            "code": "cfa=rsp+8 return=[cfa-8]",
        }
    ]
    first = found["forgetful"]["disagreements"][0]
    assert (first["address"], first["at_call"]) == (hex(program["its_call"]), True)


def test_a_saved_register_that_the_table_misplaces(tmp_path):
    source = """
        func swapped; .cfi_startproc
            push %rbx; .cfi_adjust_cfa_offset 8
            push %r12; .cfi_adjust_cfa_offset 8; .cfi_offset %r12, -16; .cfi_offset %rbx, -24
        its_call: call unsaid
            pop %r12; .cfi_adjust_cfa_offset -8; .cfi_restore %r12; .cfi_restore %rbx
            pop %rbx; .cfi_adjust_cfa_offset -8
            ret
        .cfi_endproc; endfunc swapped
        func unsaid; .cfi_startproc
            mov %rbx, %rdx; mov %rdi, %rbx
        changed: mov %rdx, %rbx
            ret
        .cfi_endproc; endfunc unsaid
    """
    program = assemble("x86_64", tmp_path, source)
    found = _findings(program.file)
    assert (found["swapped"]["verdict"], found["unsaid"]["verdict"]) == (
        "wrong-tables",
        "calls-only",
    )
    assert found["swapped"]["disagreements"][0] == {
        "address": hex(program["its_call"]),
        "at_call": True,
        "about": "saved-register",
        "table": "cfa=rsp+24 return=[cfa-8] rbx=[cfa-24] r12=[cfa-16]",
        "code": "cfa=rsp+24 return=[cfa-8] rbx=[cfa-16] r12=[cfa-24]",
    }
    ((address, code),) = ((d["address"], d["code"]) for d in found["unsaid"]["disagreements"])
    assert address == hex(program["changed"]) and code.endswith("rbx=rdx")


def test_a_table_that_rests_on_a_frame_pointer_which_is_gone(tmp_path):
    source = """
        func f; .cfi_startproc
            stp x29, x30, [sp, -16]!
            .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8
            mov x29, sp; .cfi_def_cfa_register 29
            bl f
            ldp x29, x30, [sp], 16
        its_return: ret
        .cfi_endproc; endfunc f
    """
    program = assemble("aarch64", tmp_path, source)
    found = _findings(program.file)["f"]
    assert found["verdict"] == "calls-only"
    assert [each["address"] for each in found["disagreements"]] == [hex(program["its_return"])]


def test_the_summary_says_what_to_do(program):
    done = unspool("check", program.file)
    assert f"at {program['its_return']:#x}: table cfa=rsp+16" in done.out
    assert "1 wrong-tables" in done.err
    assert ".cfi directives" in done.err


def test_at_shows_each_method_beside_the_code(program):
    found = json.loads(unspool("check", "--json", "--at", "forgetful+1", program.file).out)
    assert found["address"] == hex(program["its_call"])
    assert found["rules"]["cfi"] == "cfa=rsp+8 return=[cfa-8]"
    assert found["rules"]["code"] == "cfa=rsp+16 return=[cfa-8] rbx=[cfa-16]"
    assert [line["text"].split()[0] for line in found["code"]] == ["push", "call", "pop", "ret"]
    text = unspool("check", "--at", hex(program["inside"]), program.file).out
    assert "cfi    no Rule" in text
    (marked,) = (line for line in text.splitlines() if line.startswith("=>"))
    assert f"{program['inside']:x}" in marked
    assert "cfa=rsp+32" in marked


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_gcc_s_asynchronous_tables_are_good(row: str, tmp_path: Path):
    source = "int g(int *); int f(int n) { int a[n + 9]; return n > 3 ? g(a) + g(&n) : n; }"
    program = build(row, tmp_path, source, "-O2 -g -shared -fPIC -fasynchronous-unwind-tables")
    found = _findings(program.file)["f"]
    assert (found["method"], found["verdict"]) == ("cfi", "good")


def test_a_section_is_read_only_as_far_as_the_file_goes(program, tmp_path: Path):
    data = bytearray(program.file.read_bytes())
    with program.file.open("rb") as file:
        elf = ELFFile(file)
        size_at = elf["e_shoff"] + elf["e_shentsize"] * elf.get_section_index(".text") + 32
    data[size_at : size_at + 8] = (1 << 60).to_bytes(8, "little")
    (tmp_path / "damaged").write_bytes(data)
    assert _findings(tmp_path / "damaged")["forgetful"]["verdict"] == "wrong-tables"


def test_what_cannot_be_checked_is_refused(program, tmp_path: Path):
    (tmp_path / "notes").write_text("not a program")
    assert "not an ELF file" in refusal("check", tmp_path / "notes")
    assert "No such file" in refusal("check", tmp_path / "absent")
    assert "no code at 0x1" in refusal("check", "--at", "1", program.file)
    assert "neither an address" in refusal("check", "--at", "nowhere", program.file)


def test_the_findings_are_the_same_on_any_number_of_cores():
    """ARM's library is stripped and has no FDEs, so shares begin in the middle of spans."""
    elf = ElfFile.open(library("thumb", "libc.so.6"))

    def findings(cores):
        binary = AnalysedBinary(elf, elf.arch)
        return list(binary.audit.findings(cores))

    assert findings(5) == findings(1) != []
