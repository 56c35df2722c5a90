"""unspool.h in real programs: its cores, its return addresses and its crash handler."""

import os
import re
import signal
from itertools import groupby
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import unspool as api
from tests.support import ROWS, output, require, unspool
from tests.support.running import INCLUDE, SOURCES, compiler, functions, line_of, link, run, sysroot

ASKS, CRASHES, HARDSHIPS = (SOURCES / f"{name}.c" for name in ("asks", "crashes", "hardships"))
CHAIN = ["foo", "bar", "main"]


def stack_in(core: bytes, folder: Path) -> api.Stack:
    (folder / "core").write_bytes(core)
    (stack,) = api.open(folder / "core")
    return stack


def names(stack: api.Stack) -> list[str | None]:
    return [frame.function for frame in stack.frames]


def ask(row: str, program: Path, native: bool = False) -> tuple[bytes, bytes]:
    """The lines that asks.c prints, and the core that follows them."""
    log, magic, rest = run(row, program, native=native).stdout.partition(b"\x7fELF")
    return log, magic + rest


def gdb(row: str, program: Path, *commands: str) -> str:
    require("gdb-multiarch")
    setup = f"set sysroot {sysroot(row)}", f"file {program}", f"core {program.parent}/core"
    return output("gdb-multiarch", "-nx", "-batch", *(f"-ex={c}" for c in (*setup, *commands)))


@pytest.mark.parametrize("row", ROWS)
def test_foo_bar_main_from_the_core_and_from_the_printed_lines(row: str, tmp_path: Path) -> None:
    ways = ["-O2 -g -static", "-O2 -DNOINLINE -static", "-O3 -g", "-O3 -DNOINLINE"]
    logs = []
    for n, flags in enumerate(ways):
        log, core = ask(row, link(row, tmp_path / f"asks{n}", flags, ASKS))
        logs.append(log)
        stack = stack_in(core, tmp_path)
        assert (names(stack)[:3], stack.end, stack.signal) == (CHAIN, "outermost", None), flags
        if "-g" in flags:
            lines = [line_of(ASKS, comment) for comment in ("core", "bar", "main")]
            assert [frame.line for frame in stack.frames[:3]] == lines
            assert [frame.kind for frame in stack.frames[:3]] == ["inline", "inline", "call"]
    out, err = unspool("symbolize", stdin=b"".join(logs))
    assert err == "" and "@unspool" not in out and "[end" not in out
    lines = [str(line_of(ASKS, comment)) for comment in ("print", "bar", "main")]
    for flags, trace in zip(ways, out.split("Thread ")[1:], strict=True):
        assert functions(trace)[:3] == CHAIN, flags
        assert re.findall(r"asks\.c:(\d+)", trace) == (lines if "-g" in flags else [])


@pytest.mark.parametrize("row", ROWS)
def test_a_crash_leaves_a_core_that_gdb_reads_too(row: str, tmp_path: Path) -> None:
    program = link(row, tmp_path / "crashes", "-O1 -g", CRASHES)
    done = run(row, program, status=-signal.SIGSEGV)
    stack = stack_in(done.stdout, tmp_path)
    assert (names(stack)[:3], stack.signal) == (CHAIN, (11, "SIGSEGV", 0x24))
    assert len(done.stdout) < 100_000
    named = unspool("symbolize", stdin=done.stderr).out
    assert "SIGSEGV at 0x24" in named and functions(named)[:3] == CHAIN

    said = gdb(row, program, "echo BT\\n", "bt", "info sharedlibrary")
    assert re.findall(r"^#\d+ +(?:\w+ in )?(\w+)", said.partition("BT")[2], re.M) == CHAIN
    assert "signal SIGSEGV" in said and "crashes'" in said
    assert bool(re.search(r"Yes.*libc\.so\.6", said)) == (row != "riscv32")


@pytest.mark.parametrize("row", ROWS)
def test_a_stack_overflow_keeps_its_outer_frames(row: str, tmp_path: Path) -> None:
    program = link(row, tmp_path / "crashes", "-O1 -DOVERFLOW -static", CRASHES)
    stack = stack_in(run(row, program, status=-signal.SIGSEGV).stdout, tmp_path)
    assert [name for name, _ in groupby(names(stack))][:3] == CHAIN
    assert len(stack.frames) > 500 and stack.end == "outermost"


@pytest.mark.parametrize("row", ROWS)
def test_clang_builds_it_as_cxx(row: str, tmp_path: Path) -> None:
    unit = tmp_path / "asks.o"
    flags = "-x c++ -std=c++20 -pedantic -O1 -fPIE -DNOINLINE -fno-exceptions -c"
    output(*compiler(row, clang=True), *flags.split(), ASKS, "-o", unit)
    log, core = ask(row, link(row, tmp_path / "asks", "", unit))
    found = [name and name.partition("(")[0] for name in names(stack_in(core, tmp_path))]
    assert found[:3] == CHAIN and log.startswith(b"@unspool")


@pytest.mark.parametrize(
    ("row", "flags"),
    [(row, "-fno-omit-frame-pointer -DUNSPOOL_USE_UNWINDER=0") for row in ROWS if row != "thumb"]
    + [(row, "-funwind-tables") for row in ("arm", "thumb", "riscv64")]
    + [("aarch64", "-mbranch-protection=standard")],
)
def test_return_addresses_in_the_process_itself(row: str, flags: str, tmp_path: Path) -> None:
    """The program itself checks them against what the compiler knows."""
    (tmp_path / "own.c").write_text("""
        #include <unspool.h>
        #define RETURN ((unsigned long)__builtin_return_address(0) & ~1ul)
        static void *found[8];
        static unsigned long wanted[2];
        __attribute__((noinline)) int foo(void) {
            wanted[0] = RETURN;
            return unspool_backtrace(found, 8);
        }
        __attribute__((noinline)) int bar(void) { wanted[1] = RETURN; return foo(); }
        int main(void) {
            int count = bar();
            for (int n = 0; n < 2; n++)
                if (((unsigned long)found[n + 1] & ~1ul) != wanted[n])
                    return 1;
            return unspool_print_addresses(1, found, count);
        }
    """)
    program = link(row, tmp_path / "own", f"-O0 {flags}", tmp_path / "own.c")
    assert functions(unspool("symbolize", stdin=run(row, program).stdout).out)[:3] == CHAIN


@pytest.mark.parametrize("flags", ["-O2", "-O3 -static"])
@pytest.mark.parametrize("row", ROWS)
def test_main_leaves_by_a_tail_call(row: str, flags: str, tmp_path: Path) -> None:
    (tmp_path / "jumps.c").write_text("""
        #include <unspool.h>
        __attribute__((noinline)) int foo(void) {
            return unspool_print_backtrace(2) || unspool_write_core(1);
        }
        __attribute__((noinline)) int bar(void) { return foo(); }
        int main(void) { return bar(); }
    """)
    done = run(row, link(row, tmp_path / "jumps", flags, tmp_path / "jumps.c"))
    assert names(stack_in(done.stdout, tmp_path))[:3] == CHAIN
    assert functions(unspool("symbolize", stdin=done.stderr).out)[:3] == CHAIN


def test_without_proc_it_knows_its_own_module(tmp_path: Path) -> None:
    """qemu-user cannot hide its /proc, so this build of the header looks for another."""
    header = (INCLUDE / "unspool.h").read_text().replace('"/proc/', '"/no-proc/')
    (tmp_path / "unspool.h").write_text(header)
    flags = f"-O2 -DNOINLINE -static -include {tmp_path}/unspool.h"
    program = link("thumb", tmp_path / "asks", flags, ASKS)
    log, core = ask("thumb", program)
    (tmp_path / "core").write_bytes(core)
    (stack,) = api.open(tmp_path / "core", exe=program)
    assert (names(stack)[:3], stack.frames[0].module) == (CHAIN, "/[program]")
    assert functions(unspool("symbolize", "--exe", program, stdin=log).out)[:3] == CHAIN


def test_several_files_and_a_library_may_include_it(tmp_path: Path) -> None:
    sources = {
        "foo.c": "int foo(void) { return unspool_write_core(1); }",
        "bar.cpp": 'extern "C" int foo();\n'
        'extern "C" int bar() { return foo() + unspool_print_backtrace(2); }',
        "idle.c": "int idle;",
        "main.c": "int bar(void);\n"
        "int main(void) { return unspool_install_crash_handler(1, 2) || bar(); }",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(f"#include <unspool.h>\n{text}\n")
    foo, bar, idle, main = (tmp_path / name for name in sources)
    shared = link("x86_64", tmp_path / "libfoo.so", "-std=c99 -pedantic -shared -fPIC", foo)
    program = link("x86_64", tmp_path / "main", "", main, bar, idle, shared)
    done = run("x86_64", program)
    assert names(stack_in(done.stdout, tmp_path))[:3] == CHAIN
    assert functions(unspool("symbolize", stdin=done.stderr).out)[:2] == CHAIN[1:]
    assert "usp_" not in output("nm", link("x86_64", tmp_path / "idle.o", "-c", idle))


def test_the_core_holds_each_build_id_and_marks_the_code(tmp_path: Path) -> None:
    """Under qemu, whose /proc/self/maps does not show x86's code as executable."""
    program = link("x86_64", tmp_path / "asks", "-no-pie", ASKS)
    (tmp_path / "core").write_bytes(ask("x86_64", program)[1])
    with program.open("rb") as file, (tmp_path / "core").open("rb") as dump:
        elf, core = ELFFile(file), ELFFile(dump)
        kinds = [note["n_type"] for note in next(core.iter_segments("PT_NOTE")).iter_notes()]
        assert kinds == ["NT_PRSTATUS", "NT_PRPSINFO", "NT_SIGINFO", "NT_AUXV", "NT_FILE"]
        loads = list(core.iter_segments("PT_LOAD"))
        for name, flags in {".note.gnu.build-id": 4, ".text": 5, ".rodata": 4, ".data": 6}.items():
            section = elf.get_section_by_name(name)
            (load,) = (s for s in loads if 0 <= section["sh_addr"] - s["p_vaddr"] < s["p_memsz"])
            assert load["p_flags"] == flags
            if name.startswith(".note"):
                assert load.data()[section["sh_addr"] - load["p_vaddr"] :].startswith(
                    section.data()
                )


@pytest.fixture(scope="module", params=["native", "ppc32", "thumb"])
def hardships(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory):
    """Runs a case of hardships.c. Gives what it printed, and the program's folder."""
    native = request.param == "native"
    row = os.uname().machine if native else request.param
    folder = tmp_path_factory.mktemp("hardships")
    program = link(row, folder / "hardships", "-O1 -pthread", HARDSHIPS)
    return lambda case, status=0: (run(row, program, case, status=status, native=native), folder)


def test_a_core_from_a_handler_holds_both_stacks(hardships) -> None:
    done, folder = hardships("in_handler")
    stack = stack_in(done.stdout, folder)
    assert names(stack)[0] == "on_signal" and stack.frames[1].kind == "signal"
    assert "in_handler main" in " ".join(map(str, names(stack)))


@pytest.mark.parametrize("case", ["with_unreadable_code", "with_errors"])
def test_it_neither_faults_nor_hides_errors(hardships, case: str) -> None:
    done, folder = hardships(case)
    assert names(stack_in(done.stdout, folder))[:2] == [case, "main"]


def test_a_crash_with_no_descriptor_left(hardships) -> None:
    _, folder = hardships("with_no_descriptors", -signal.SIGABRT)
    (stack,) = api.open(folder / "crash.core")
    assert stack.signal == (6, "SIGABRT", None)
    assert "abort with_no_descriptors main" in " ".join(map(str, names(stack)))


def test_an_overflow_in_another_thread(hardships) -> None:
    _, folder = hardships("overflowing_thread", -signal.SIGSEGV)
    (stack,) = api.open(folder / "crash.core")
    assert [name for name, _ in groupby(names(stack))][:2] == ["recurse", "overflowing_thread"]
    assert stack.tid != stack.pid


def test_threads_take_turns(hardships) -> None:
    out, err = unspool("symbolize", stdin=hardships("printing_thread")[0].stdout)
    assert [functions(trace)[0] for trace in out.split("Thread ")[1:]] == ["printing_thread"] * 20
    assert err == ""
