"""`unspool symbolize` on what the kernel logs of a program that dies."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROWS, UNSPOOL, Stack, binutil, build, output, unspool, with_lld
from tests.support.board import BOARDS, booted
from tests.support.chain import chain
from tests.support.faults import running
from tests.support.logs import kernel_report, mapping_of, mips_register_dump
from tests.support.placing import sstrip
from tests.support.running import SOURCES, functions

_UNHANDLED = (SOURCES / "unhandled.c").read_text()
_PADDING = "func padding; .fill 70000, 1, 0; endfunc padding"


def _named(log, *options):
    out, err = unspool("symbolize", *options, stdin=log.encode())
    assert re.sub(r"(?m)^ {4} *[0-9a-f]+ .*\n", "", out) == log
    return functions(out), err


def _stacks(log, *options):
    out = unspool("symbolize", "--json", *options, stdin=log.encode()).out
    return [Stack(json.loads(line)) for line in out.splitlines()]


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return chain("x86_64", tmp_path_factory.mktemp("x86"))


@pytest.fixture(scope="module")
def arm64(tmp_path_factory):
    return chain("aarch64", tmp_path_factory.mktemp("arm64"), flags="-shared")


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(5)
def test_each_architectures_report(row, tmp_path):
    """The link register is a frame in `bare`, and stale in `leaf`, which has called that."""
    program = chain(row, tmp_path)
    link = program.pointer("leaf_return")
    log = "".join(
        kernel_report(program, program[place], link, is_new=is_new)
        for is_new in (False, True)
        for place in ("bare", "leaf_return")
    )
    in_bare = ["bare"] if row in ("x86_64", "i386") else ["bare", "leaf"]
    assert _named(log, "--sysroot", program.sysroot) == ([*in_bare, "leaf"] * 2, "")
    first = _stacks(log, "--exe", program.file)[0]
    tid = None if row.startswith("mips") else 125
    assert (first["tid"], first["comm"], first["source"]) == (tid, "program", "standard input:1")
    address = None if row == "aarch64" else "0x18"  # which its kernel does not log
    assert first["signal"] == {"number": 11, "name": "SIGSEGV", "address": address}
    assert first.addresses == [program["bare"], program["leaf_return"]][: len(in_bare)]


@pytest.mark.parametrize("layout", ["-z,separate-code", "-z,noseparate-code", "lld"])
@pytest.mark.parametrize("flags", ["-pie", "-no-pie"])
def test_the_mapping_of_a_running_program(layout, flags, tmp_path):
    """Its base is that of the code's segment, not of the file."""
    flags += f" -O2 -g {with_lld(tmp_path) if layout == 'lld' else f'-Wl,{layout}'}"
    source = """#include <stdio.h>
        const char tables[20000] = {1};
        int main(void) { printf("%p\\n", main); fflush(stdout); return getchar(); }"""
    program = build("x86_64", tmp_path, source, flags)
    with running(program.file) as process:
        pc = int(process.stdout.readline(), 16) + 4
        maps = Path(f"/proc/{process.pid}/maps").read_text()
    start, end = (int(at, 16) for at in re.search(r"(\w+)-(\w+) r-xp .*/program\n", maps).groups())
    log = f"trap divide error ip:{pc:x} sp:7ffc error:0 in program[{start:x}+{end - start:x}]"
    (stack,) = _stacks(log, "--debug-dir", tmp_path)
    (frame,) = stack["frames"]
    assert (frame["function"], frame["function_offset"]) == ("main", 4)
    assert int(frame["module_address"], 16) == program.symbols["main"] + 4
    assert stack["signal"]["name"] == "SIGFPE"


@pytest.mark.parametrize("page", [4096, 16384, 65536])
def test_each_size_of_page(page, tmp_path):
    first = ".section .rodata; .fill 21000, 1, 1; .text"
    program = chain("aarch64", tmp_path, flags=f"-shared {with_lld(tmp_path)}", first=first)
    log = kernel_report(program, program["bare"], program["leaf_return"], page=page)
    assert _named(log, "--exe", program.file) == (["bare", "leaf"], "")


_SEGFAULT = "segfault at 0 ip {pc:x} sp 7ffd error 4"
_REGISTERS = "ip:{pc:x} sp:7ffd error:0 in program{span}"


@pytest.mark.parametrize(
    ("form", "signal"),
    [
        (f"traps: a b[9] general protection fault {_REGISTERS}", "SIGSEGV"),
        (f"Dec  1 10:00 host kernel: traps: a b[9] trap invalid opcode {_REGISTERS}", "SIGILL"),
        ("<6>a b[9]: segfault at 0 rip {pc:x} rsp 7ffd error 4 in program{span}\r", "SIGSEGV"),
        (f"a b[9]: {_SEGFAULT} in program{{span}}".replace(" ", "\xa0"), "SIGSEGV"),
        (f"6,812,51234,-;a b[9]: {_SEGFAULT} in program{{span}}", "SIGSEGV"),
        (f"\x1b[32m[ 5.1] \x1b[33ma b[9]: \x1b[0m{_SEGFAULT} in program{{span}}", "SIGSEGV"),
        (f"[ 5.1] a b[9]: {_SEGFAULT}\n[ 5.1]  in program{{span}}", "SIGSEGV"),
        (f"[ 5.1] a b[9]: {_SEGFAULT} in program (deleted){{span}}", "SIGSEGV"),
    ],
)
def test_prefixes_and_wordings(x86, form, signal):
    span = re.search(r"\[\w+\+\w+\]", kernel_report(x86, x86["bare"]))[0]
    log = form.format(pc=x86["bare"], span=span) + "\n"
    (stack,) = _stacks(log, "--sysroot", x86.sysroot)
    assert (stack.functions, stack["comm"], stack["tid"]) == (["bare"], "a b", 9)
    assert stack["signal"]["name"] == signal


def test_another_build_is_refuted(x86, arm64, tmp_path):
    shifted, larger = "nop", _PADDING
    for n, (ran, more, is_new, cause) in enumerate(
        [
            (x86, shifted, True, "has other code"),
            (x86, larger, False, "segment"),
            (arm64, shifted, False, "has no call"),
        ]
    ):
        ours = chain(ran.row, tmp_path / str(n), flags="-shared" * bool(ran.bias), first=more)
        log = kernel_report(ran, ran["bare"], ran["leaf_return"], is_new=is_new)
        found, err = _named(log, "--exe", ours.file)
        assert found == [] and "program does not match" in err and cause in err
    found, err = _named(kernel_report(arm64, arm64["bare"]), "--exe", x86.file)
    assert found == [] and "is for x86_64" in err


def test_a_file_is_found_by_its_name_or_its_code(x86, tmp_path):
    old, new = (kernel_report(x86, x86["bare"], is_new=is_new) for is_new in (False, True))
    (deep := tmp_path / "root/opt/vendor/1.0").mkdir(parents=True)
    shutil.copy(x86.file, deep)
    (stack,) = _stacks(old, "--sysroot", tmp_path / "root")
    assert stack.column("module") == ["/opt/vendor/1.0/program"]
    assert _named(old, "--exe", shutil.copy(x86.file, tmp_path / "program.full"))[0] == ["bare"]
    renamed = shutil.copy(x86.file, tmp_path / "other")
    assert _named(new, "--exe", renamed) == (["bare"], "")
    found, err = _named(old, "--exe", renamed)
    assert found == [] and "program was not found" in err

    second = chain("x86_64", tmp_path, first="nop")
    options = "--sysroot", x86.sysroot, "--debug-dir", second.sysroot
    found, err = _named(old, *options)
    assert found == [] and "could be" in err
    assert _named(new, *options) == (["bare"], "")


def test_a_pc_in_no_code_is_not_named(x86, tmp_path):
    """An old kernel names the next mapping up, or one of data, which can be as large as code's."""
    assert _named(kernel_report(x86, x86["bare"], at=x86["bare"]), "--exe", x86.file)[0] == []
    more = "func wild; blr x1; wild_return: ret; endfunc wild"
    program = chain("aarch64", tmp_path, more, "-shared")
    for link, expected in ("wild_return", [None, "wild"]), ("leaf_return", [None]):
        log = kernel_report(program, 0, program[link], at=0)
        assert _stacks(log, "--exe", program.file)[0].functions == expected


def test_a_signed_link_register(arm64):
    log = kernel_report(arm64, arm64["bare"], arm64["leaf_return"] | 0x3A << 48)
    assert _named(log, "--exe", arm64.file)[0] == ["bare", "leaf"]


def test_arm_tells_no_mapping(tmp_path):
    program = chain("thumb", tmp_path, flags="-shared")
    log = kernel_report(program, program["bare"], program.pointer("leaf_return"))
    found, err = _named(log, "--exe", program.file)
    assert found == [] and "--maps" in err
    start, size, offset, _ = next(mapping for mapping in program.mappings() if mapping[-1])
    (maps := tmp_path / "maps").write_text(
        f"{start:08x}-{start + size:08x} r-xp {offset:08x} 00:02 7 {program.path}\n"
    )
    assert _named(log, "--maps", maps, "--sysroot", program.sysroot) == (["bare", "leaf"], "")


_SYSLOG = "Sat Apr 26 10:18:56 2025 kern.info kernel: [ 5479.109560] "


@pytest.fixture(scope="module")
def mips(tmp_path_factory):
    more = """func calling; bal bare; sw $2, 0($4); calling_return: break; endfunc calling
        func wild; jalr $25; nop; wild_return: break; endfunc wild"""
    return chain("mips", tmp_path_factory.mktemp("mips"), f".set noreorder; {more}")


@pytest.mark.parametrize("has_gap", [False, True], ids=["glibc", "musl"])
def test_mips_names_the_file_of_each_register(has_gap, tmp_path):
    """musl leaves the gap before a library's data in the mapping of its code."""
    source = "void store(int *p) { *p = 1; }"
    library = build("mips16", tmp_path, source, "-Os -shared -fPIC -nostdlib", name="libx.c")
    source = "void store(int *); int main(void) { store(0); return 1; }"
    program = build("mips16", tmp_path, source, f"-Os -fno-pie -no-pie {library.file}")
    code = output(binutil("mips16", "objdump"), "-d", "--disassemble=main", program.file)
    link = int(re.search(r"jal.*\n.*\n +(\w+):", code)[1], 16) | 1
    pc, (start, size, *_), (data, *_) = library["store"] | 1, *library.mappings()
    log = (
        f"{_SYSLOG}do_page_fault(): sending SIGSEGV to a b for invalid write access to 00000000\n"
        f"{_SYSLOG}epc = {pc:08x} in libx[{start:x}+{data - start if has_gap else size:x}]\n"
        f"{_SYSLOG}ra  = {link:08x} in {mapping_of(program, link)}\n"
    )
    assert data > start + size
    assert _named(log, "--sysroot", program.sysroot) == (["store", "main"], "")
    for file in library.file, program.file:
        sstrip(file)
    (stack,) = _stacks(log, "--sysroot", program.sysroot)
    assert (stack.addresses, stack["comm"]) == ([pc - 1, link - 1], "a b")
    assert (stack.functions[0], stack["cause"]["kind"]) == ("store", "null-pointer")


def test_mips_has_set_the_link_register_when_a_delay_slot_faults(mips):
    log = kernel_report(mips, mips["calling"], mips["calling_return"])
    assert _named(log, "--exe", mips.file) == (["calling"], "")


def test_a_null_call_on_mips(mips):
    log = kernel_report(mips, 0, mips["wild_return"], at=0)
    for each in log, re.sub(r"(epc = 0+ in).*", r"\1", log):
        (stack,) = _stacks(each, "--exe", mips.file)
        assert (stack.functions, stack["cause"]["kind"]) == ([None, "wild"], "bad-call")


def test_mips_registers_tell_whose_signal_numbers_they_are(mips):
    place = mips["bare"], mips["leaf_return"]
    log = mips_register_dump(10, *place, at=0x7F001) + mips_register_dump(16, mips["leaf"], 0)
    bus, user = _stacks(log, "--exe", mips.file)
    assert bus["signal"] == {"number": 10, "name": "SIGBUS", "address": "0x7f001"}
    assert (bus.functions, bus["tid"], user["signal"]["name"]) == (["bare", "leaf"], 125, "SIGUSR1")
    both = kernel_report(mips, *place) + mips_register_dump(11, *place, at=0x18)
    assert [stack.functions for stack in _stacks(both, "--exe", mips.file)] == [["bare", "leaf"]]


def test_crashes_with_no_binary_are_grouped_by_offset(x86):
    places = "bare", "leaf", "bare"
    log = "".join(kernel_report(x86, x86[place], is_new=True) for place in places)
    out = unspool("symbolize", "--group", stdin=log.encode()).out
    assert re.findall(r"(?m)^(\d) x .* in program\+0x", out) == ["2", "1"]


def test_it_answers_though_no_code_line_comes(x86):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = ["timeout", "60", *UNSPOOL, "symbolize", "--exe", x86.file]
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(kernel_report(x86, x86["bare"]).encode())
        process.stdin.flush()
        assert b"segfault" in process.stdout.readline() and b" bare+" in process.stdout.readline()


@pytest.mark.test_all
@pytest.mark.parametrize("name", BOARDS)
def test_a_real_kernel(name, tmp_path):
    """ARM's kernel tells no mapping, so there the program cannot move."""
    flags = "-no-pie" if name == "armhf" else "-pie -fPIE -Wl,-z,separate-code"
    program = build(BOARDS[name].row, tmp_path, _UNHANDLED, f"-O2 -g {flags}")
    with booted(name, tmp_path / "board") as board:
        board.put(program.file, "/tmp/program")
        log = board.run(
            "cd /proc/sys; echo 1 >debug/exception-trace; echo 1 >kernel/print-fatal-signals;"
            "/tmp/program store; /tmp/program late; dmesg"
        ).stdout.decode()
    store, late = _stacks(log, "--exe", program.file)
    assert store.functions == ["store", "act"]
    assert late.functions in (["store_after_a_call"], ["store_after_a_call", "act"])
    for frame in store["frames"][0], late["frames"][0]:
        addr2line = binutil(program.row, "addr2line"), "-e", program.file, frame["module_address"]
        assert re.search(r":(\d+)", output(*addr2line))[1] == str(frame["line"])
