"""--symbols: names for stripped functions from linkers' maps and nm, against the real symbols."""

import logging
import os
import pickle
import re
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import pytest

import unspool as library_api
from tests.support import (
    DEMO,
    LIBC_ROWS,
    ROWS,
    UNSPOOL,
    PerfData,
    Program,
    binutil,
    library,
    output,
    refusal,
    require,
    unspool,
)
from tests.support.listings import GLOBALS, STATICS, Stripped
from tests.support.tracing import build_counted, counted_arcs, strip_counted, trace, traced_arcs

ALL_NAMED = {name: {name} for name in GLOBALS | STATICS}
GLOBALS_NAMED = ALL_NAMED | {name: {None} for name in STATICS}
BAR_MAIN = GLOBALS - {"main"} | STATICS  # `main` has its name with no listing
NO_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return cache(
        lambda row, flags="", linker="bfd": Stripped(
            row, tmp_path_factory.mktemp(row), flags, linker=linker
        )
    )


@pytest.fixture
def app(built):
    return built("x86_64")


# ---- Formats ----


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", ROWS)
def test_every_instruction_has_its_function_s_name_or_none(row, built):
    app = built(row, NO_TABLES)
    assert app.named("--symbols", app.nm()) == ALL_NAMED
    assert app.named("--symbols", app.nm("-S")) == ALL_NAMED
    assert app.named("--symbols", app.nm("-g")) == GLOBALS_NAMED
    assert app.named("--symbols", app.map) == GLOBALS_NAMED


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", ROWS)
def test_a_function_s_own_section_names_it_and_a_discarded_one_nothing(row, built):
    app = built(row, "-ffunction-sections -Wl,--gc-sections")
    assert "Discarded input sections" in app.map.read_text()
    assert app.named("--symbols", app.map) == ALL_NAMED


_CANNOT_LINK = {
    "gold": ("riscv64", "riscv32"),
    "lld": ("ppc64", "riscv64", "riscv32", "mips16"),
    "mold": ("riscv32", "mips", "mipsel", "mips16", "mips64el"),
}


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize(
    ("row", "linker"),
    [(row, linker) for linker, rows in _CANNOT_LINK.items() for row in ROWS if row not in rows],
)
def test_the_maps_of_other_linkers(row, linker, built):
    app = built(row, "", linker)
    assert app.named("--symbols", app.map) == (GLOBALS_NAMED if linker == "gold" else ALL_NAMED)


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        pytest.param("nm", "-n", marks=pytest.mark.test_all),
        ("nm", "-S -l -A"),
        ("nm", "-P"),
        ("nm", "-f sysv"),
        ("llvm-nm", "-S"),
        pytest.param("nm", "-a --special-syms --synthetic", marks=pytest.mark.test_all),
        pytest.param("llvm-nm", "-P -A", marks=pytest.mark.test_all),
    ],
)
def test_the_forms_of_nm(tool, options, built):
    """This machine's nm leaves Thumb's bit in the addresses, and shows the mapping symbols."""
    require("llvm-symbolizer")
    app = built("thumb", "-g")
    assert app.named("--symbols", app.nm(options, tool)) == ALL_NAMED


def test_a_listing_that_has_been_through_an_editor(app, tmp_path):
    for listing, expected in (app.nm("-S"), ALL_NAMED), (app.map, GLOBALS_NAMED):
        text = "\ufeffRelease 2, for Zoë\n\n" + listing.read_text().replace("\n", " \r\n").rstrip()
        (tmp_path / "saved").write_bytes(text.encode())
        assert app.named("--symbols", tmp_path / "saved") == expected


_CXX = """
#define APART __attribute__((noinline))
volatile int sink;
namespace ns { template <class T> APART T twice(T a, const char *s) { return a + *s + sink; } }
APART static int scaled(int n, int by) { return n * by + sink; }
int main(int n, char **words) { return ns::twice(n, *words) + scaled(n, 5) + scaled(sink, 5); }
"""


@pytest.mark.parametrize("linker", ["bfd", pytest.param("lld", marks=pytest.mark.test_all)])
def test_mangled_or_not_a_name_is_the_same(linker, tmp_path):
    require("llvm-symbolizer")
    flags = "-O3 -ftoplevel-reorder -ffunction-sections"
    app = Stripped("x86_64", tmp_path, flags, linker=linker, source=_CXX, name="app.cpp")
    (clone,) = (word for word in app.nm().read_text().split() if "scaled" in word)
    (twice,) = (word for word in app.nm().read_text().split() if "twice" in word)
    assert ".constprop" in clone
    expected = {twice: {"int ns::twice<int>(int, char const*)"}, clone: {"scaled(int, int)"}}
    for listing in app.map, app.nm(), app.nm("-C -S"), app.nm("-C", "llvm-nm"):
        assert app.named("--symbols", listing, functions=set(expected)) == expected


def test_a_section_that_is_not_named_after_its_function(tmp_path):
    source = """
        __attribute__((noipa, section(".text.fast"))) static int helper(int n) { return n * 3; }
        __attribute__((noipa)) int outer(int n) { return helper(n) + 1; }
        int main(int n, char **words) { return outer(n) + 1; }
    """
    app = Stripped("x86_64", tmp_path, source=source)
    found = app.named("--symbols", app.map, functions={"helper", "outer"})
    assert found == {"helper": {None}, "outer": {"outer"}}


def test_versions_of_dynamic_symbols_and_a_file_with_no_sections(tmp_path):
    (tmp_path / "versions").write_text("V1 { global: first; second; local: *; };")
    app = Stripped("x86_64", tmp_path, f"-shared -fPIC -Wl,--version-script={tmp_path}/versions")
    data = bytearray(app.file.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)  # as sstrip leaves it
    app.file.write_bytes(data)
    assert "first@@V1" in app.nm("-D").read_text()
    assert app.outcome("--symbols", app.nm("-D")) == ({"first", "second"}, [])
    assert app.outcome("--symbols", app.nm()) == (BAR_MAIN, [])
    assert app.outcome("--symbols", app.map) == (BAR_MAIN - STATICS, [])


# ---- Where the names appear ----


@pytest.mark.test_all
@pytest.mark.parametrize("row", ROWS)
def test_a_trace_has_the_calls_that_the_program_counted(row, tmp_path):
    program = build_counted(row, tmp_path)
    stripped, _ = strip_counted(row, program)
    options = []
    for file in stripped.parent.iterdir():
        listing = tmp_path / f"{len(options)}.txt"
        listing.write_text(output(binutil(row, "nm"), tmp_path / file.name))
        options += "--symbols", listing
    calls, out, err = trace(tmp_path, "--event", "calls", *options, "--", stripped)
    assert len(counted_arcs(out)) > 40 and "warning" not in err
    assert traced_arcs(calls) == counted_arcs(out)


def test_a_trace_gives_no_name_to_the_function_after_a_listed_one(built, tmp_path):
    app = built("x86_64", NO_TABLES)
    calls, _, _ = trace(tmp_path, "--event", "calls", "--symbols", app.map, "--", app.file)
    starts = {name: at for at, name in reversed(app.instructions(STATICS).items())}
    pointed, long = (f"app+{starts[name]:#x}" for name in sorted(STATICS, reverse=True))
    assert ("second", "add", pointed, "first", long, "leaf") in {path[-6:] for path in calls}


def test_tail_call_frames_and_call_targets(built):
    app = built("aarch64", NO_TABLES)
    code = app.instructions(GLOBALS)
    text = output(binutil("aarch64", "objdump"), "-d", app.full)
    (call,) = (
        int(line.split(":")[0], 16) for line in text.splitlines() if line.endswith(" <jumper>")
    )
    recording, bias = PerfData.of(app.program), app.program.bias
    second = min(address for address, name in code.items() if name == "second")
    recording.sample(bias + second, bytes(64), {"link": bias + call + 4})
    (stack,) = recording.unwind("--sysroot", app.sysroot, "--symbols", app.map)
    assert stack.functions[:3] == ["second", "jumper", "main"]
    assert stack.column("kind")[1] == "tail-call"
    shown = unspool("check", app.file, "--at", hex(call), "--symbols", app.map).out
    assert "jumper" in shown


def test_a_log(app):
    text = output("objdump", "-d", "--disassemble=by_pointer", app.full)
    address = int(re.search(r"call .*\n *(\w+):", text)[1], 16)
    log = f"/bin/app(+{address:#x})[0x5555555{address:05x}]\n".encode()
    arguments = "symbolize", "--sysroot", app.sysroot, "--symbols", app.nm()
    assert "by_pointer" in unspool(*arguments, stdin=log).out


# ---- Which binary, and which build ----


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("change", ["-DSWAPPED", "-DGROWTH=sink=sink*sink*n+(sink>>3)*n+9999"])
def test_a_listing_of_another_build_is_refused(row, change, built):
    app, other = built(row, NO_TABLES), built(row, f"{NO_TABLES} {change}")
    listings = [other.nm("-S"), other.map, f"app={other.nm()}"]
    if row == "ppc64":  # descriptors keep their places when functions change theirs
        listings = [other.nm("-S") if change == "-DSWAPPED" else other.map]
    for listing in listings:
        named, (warning,) = app.outcome("--symbols", listing)
        assert (
            named == app.exported and "is not used" in warning and "the build that ran" in warning
        )


@pytest.mark.test_all
@pytest.mark.parametrize("row", ROWS)
def test_likewise_with_unwind_tables(row, built):
    flags = "-fasynchronous-unwind-tables"
    app, other = built(row, flags), built(row, f"{flags} -DSWAPPED")
    for listing in [other.nm("-S")] if row == "ppc64" else [other.map, other.nm()]:
        named, warnings = app.outcome("--symbols", listing)
        assert (named, len(warnings)) == (app.exported, 1)


@pytest.mark.rows_take_turns(1)
@pytest.mark.parametrize("row", LIBC_ROWS)
def test_the_c_library_takes_no_name_from_the_program_s_listing(row, built, tmp_path):
    app = built(row, NO_TABLES)
    (tmp_path / "lib").mkdir()
    shutil.copy(library(row, "libc.so.6"), tmp_path / "lib")
    libc = Program(row, tmp_path, "/lib/libc.so.6")
    recording = PerfData.of(libc)
    recording.sample(libc.bias + libc.elf.get_section_by_name(".text")["sh_addr"])
    arguments = "script", recording.write(tmp_path), "--sysroot", tmp_path
    out, err = unspool(*arguments, "--symbols", app.map, "--symbols", app.nm())
    assert out == unspool(*arguments).out and err.count("fits no binary") == 2


def test_of_the_listings_of_two_builds_the_right_one_is_used(built):
    app, other = built("x86_64"), built("x86_64", "-DSWAPPED")
    named, (warning,) = app.outcome("--symbols", other.map, "--symbols", app.nm())
    assert named == BAR_MAIN and f"{other.map} is not used" in warning


def test_a_module_is_a_name_or_a_path(app):
    for module in "app", "/bin/app":
        assert app.outcome("--symbols", f"{module}={app.nm()}") == (BAR_MAIN, [])
    for module in "other", "/sbin/app":
        named, (warning,) = app.outcome("--symbols", f"{module}={app.nm()}")
        assert not named and f"called {module};" in warning


def test_of_two_programs_that_are_laid_out_alike_the_map_s_own_is_named(app, tmp_path):
    source = (app.folder / "app.c").read_text().replace("first", "other").replace("* 7", "* 9")
    twin = Stripped("x86_64", tmp_path, source=source, name="twin.c")
    assert twin.file.stat().st_size == app.file.stat().st_size
    shutil.copy(app.file, twin.file.parent)
    found = twin.named("--symbols", app.map, functions={"other"})
    assert found == {"other": {None}}


# ---- The cache, workers and the library ----


@pytest.mark.parametrize("step", [1, -1])
def test_the_cache_keeps_runs_apart(step, app, tmp_path, empty_cache):
    renamed = tmp_path / "renamed"
    renamed.write_text(app.nm().read_text().replace(" leaf", " twig"))
    runs = [
        ((), {None}),
        (("--symbols", app.nm()), {"leaf"}),
        (("--symbols", renamed), {"twig"}),
    ]
    for options, expected in runs[::step] * 2:  # cold, and then warm
        assert app.named(*options, functions={"leaf"}) == {"leaf": expected}


def test_workers_have_the_listings_and_tell_which_they_used(app, built):
    addresses = list(app.instructions({"by_pointer"}))
    files = [app.recording(addresses, f"{n}.data") for n in range(2)]
    useless = built("thumb", "-g").nm()
    command = [*UNSPOOL, "report", *files, "--jobs", "2", "--sysroot", app.sysroot]
    command += "--symbols", "/dev/stdin", "--symbols", useless
    done = subprocess.run(command, input=app.nm().read_text(), capture_output=True, text=True)
    (warning,) = (line for line in done.stderr.splitlines() if "warning" in line)
    assert "by_pointer" in done.stdout and f"{useless} is not used" in warning


def _innermost(session, recording):
    return {stack.frames[0].function for stack in session.open(recording)}


def test_a_session(app, caplog):
    recording = app.recording(list(app.instructions(STATICS)))
    listing = app.nm()
    for symbols in listing, [str(listing), app.map], f"app={listing}", {"app": listing}:
        with library_api.Session(sysroot=app.sysroot, symbols=symbols) as session:
            assert _innermost(pickle.loads(pickle.dumps(session)), recording) == STATICS
            assert _innermost(session, recording) == STATICS
    assert not caplog.records
    with library_api.Session(sysroot=app.sysroot, symbols={"other": listing}) as session:
        assert _innermost(session, recording) == {None}
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.test_all
def test_a_session_in_a_new_process(app):
    recording = app.recording(list(app.instructions(STATICS)))
    session = library_api.Session(sysroot=app.sysroot, symbols=os.path.relpath(app.nm()))
    with ProcessPoolExecutor(1, get_context("spawn"), os.chdir, ("/",)) as pool:
        assert pool.submit(_innermost, session, recording).result() == STATICS


# ---- Files that are no listing ----


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"\n", "it is empty"),
        (b"Dear Sir,\nthe build is 1234abcd.\n", "neither a linker's map nor"),
        (b"\x7fELF\x02\x01", "--debug-dir"),
        ("00001000 T main\n".encode("utf-16"), "not text in ASCII or UTF-8"),
        (b"                 U puts@GLIBC_2.2.5\n", "no symbol with an address"),
        (b"Linker script and memory map\n", "no symbol with an address"),
    ],
)
def test_a_file_that_is_no_listing(contents, cause, tmp_path):
    if contents is not None:
        (tmp_path / "given").write_bytes(contents)
    line = refusal("report", *DEMO, "--symbols", f"sensors={tmp_path}/given")
    assert line.startswith(f"unspool: {tmp_path}/given: ") and cause in line
