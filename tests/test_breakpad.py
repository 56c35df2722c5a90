"""Breakpad's symbol files: ours in its stack walker, and those of its dump_syms in ours."""

import re
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.levels import write_sysroot
from benchmarks.referee.inputs.samples import choose, replay
from tests.support import (
    LIBC_ROWS,
    PerfData,
    binutil,
    build,
    output,
    require,
    script,
    unspool,
    with_lld,
)
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.faults import stack
from tests.support.minidump import minidump
from tests.support.tools import breakpad_tool

_INLINED = """
volatile int sink;
static inline __attribute__((always_inline)) void inner(int n) {
    sink = n;
    __asm__ volatile("here: nop");
}
static inline __attribute__((always_inline)) void middle(int n) { inner(n + 1); sink = 2; }
static __attribute__((noinline)) void hidden(int n) {
    middle(n);
    sink = 3;
}
int main(int count, char **words) { hidden(count); return 0; }
"""
_MIPS = pytest.param("mipsel", marks=pytest.mark.test_all)
_FRAMES = [("inner", "inline", 5), ("middle", "inline", 7), ("hidden", "call", 9)]


def _dump_syms(binary: Path, store: Path) -> Path:
    text = output(breakpad_tool("dump_syms"), "-d", binary)
    _, _, _, identifier, name = text.partition("\n")[0].split()
    (store / name / identifier).mkdir(parents=True)
    (path := store / name / identifier / f"{name}.sym").write_text(text)
    return path


def _dumps(case, sysroot: Path, folder: Path, count: int):
    for sample, snapshot in replay(choose([case], "perf", count)):
        (dump := folder / f"{sample.label}.dmp").write_bytes(minidump(case, snapshot, sysroot))
        yield sample, dump


@pytest.mark.parametrize("row", ["arm", "thumb", "aarch64", "x86_64", "i386", _MIPS])
def test_its_walker_reaches_main_by_our_tables(row: str, tmp_path: Path) -> None:
    case, sysroot, store = stepped("chain.c", row), tmp_path / "bare", tmp_path / "store"
    write_sysroot([case], "bare", sysroot)
    unspool("tables", sysroot, "--format", "breakpad", "-o", store)
    for sample, dump in _dumps(case, sysroot, tmp_path, 25):
        walked = output(breakpad_tool("minidump_stackwalk"), "-c", dump, store)
        frames = re.findall(r"^ ?\d+  (.*)\n((?:   .*\n)*)", walked, re.M)[
            : len(sample.truth.frames)
        ]
        assert frames[-1][0].startswith(f"{case.name}!main"), walked
        assert all("Found by: call frame info" in rest for _, rest in frames[1:]), walked
        pcs = [re.search(r"\b(?:pc|[er]ip) = (\w+)", rest)[1] for _, rest in frames]
        first, *callers = (int(pc, 16) & case.arch.code_mask for pc in pcs)
        past_slot = 8 * (row == "mipsel")  # there it shows the call
        assert [first, *(pc + past_slot for pc in callers)] == sample.truth.frames


@pytest.mark.parametrize("flags", ["", "-no-pie", "-shared -fPIC -Wl,-soname,libother.so.1"])
def test_a_file_is_known_as_dump_syms_knows_it(flags: str, tmp_path: Path) -> None:
    for build_id in "sha1", "0x1234abcd", "none":
        program = build("thumb", tmp_path, _INLINED, f"-O2 -g {flags} -Wl,--build-id={build_id}")
        theirs = _dump_syms(program.file, tmp_path / build_id)
        unspool("tables", program.file, "--format", "breakpad", "-o", f"{tmp_path}/ours/")
        ours = tmp_path / "ours" / theirs.relative_to(tmp_path / build_id)
        for record in "(MODULE .*)", r"FUNC (\w+) .* main":
            assert (
                re.search(record, ours.read_text())[1] == re.search(record, theirs.read_text())[1]
            )


@pytest.mark.parametrize("writer", ["dump_syms", "tables"])
@pytest.mark.parametrize("binary", ["stripped", "missing"])
@pytest.mark.parametrize("flags", ["", "-no-pie", "lld"])
def test_names_lines_and_inline_frames(
    writer: str, binary: str, flags: str, tmp_path: Path
) -> None:
    flags = with_lld(tmp_path) if flags == "lld" else flags
    program, store = build("x86_64", tmp_path, _INLINED, f"-O2 -g {flags}"), tmp_path / "store"
    recording = PerfData.of(program)
    recording.sample(program["here"])
    if writer == "tables":
        unspool("tables", program.file, "--format", "breakpad", "-o", f"{store}/")
    else:
        _dump_syms(program.file, store)
    output(binutil("x86_64", "strip"), program.file)
    if binary == "missing":
        program.file.unlink()
    (without,) = recording.unwind("--sysroot", program.sysroot)  # which the cache must not repeat
    (found,) = recording.unwind("--sysroot", program.sysroot, "--debug-dir", store)
    frames = found["frames"][:3]
    assert without.functions[0] is None
    assert [(each["function"], each["kind"], each["line"]) for each in frames] == _FRAMES
    assert {Path(each["file"]).name for each in frames} == {"program.c"}
    assert frames[-1]["function_offset"] == program["here"] - program["hidden"]


def test_tables_passes_on_what_a_symbol_file_knows(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, _INLINED)
    recording = PerfData.of(program)
    recording.sample(program["here"])
    _dump_syms(program.file, tmp_path / "theirs")
    output(binutil("x86_64", "strip"), program.file)
    given = program.file, "--debug-dir", tmp_path / "theirs"
    unspool("tables", *given, "--format", "breakpad", "-o", f"{tmp_path}/ours/")
    (found,) = recording.unwind("--sysroot", program.sysroot, "--debug-dir", tmp_path / "ours")
    assert [(f["function"], f["kind"], f["line"]) for f in found["frames"][:3]] == _FRAMES


def test_an_omitted_name_is_not_passed_on(tmp_path: Path) -> None:
    program, copy = build("x86_64", tmp_path, _INLINED), tmp_path / "copy"
    path = _dump_syms(program.file, tmp_path / "theirs")
    (start,) = re.findall(r"(\w+) . hidden\n", output("nm", program.file))
    path.write_text(path.read_text().replace(" hidden\n", " <name omitted>\n"))
    output(binutil("x86_64", "strip"), program.file)
    unspool("tables", program.file, "--debug-dir", tmp_path / "theirs", "-o", copy)
    assert f"{start} t sub_{int(start, 16):x}\n" in output("nm", copy)


def test_a_name_with_no_size_reaches_over_no_other_function(tmp_path: Path) -> None:
    source = """
        static __attribute__((noinline)) int hidden(int n);
        int shown(int n) { return hidden(n) + 1; }
        static int hidden(int n) { return n * n; }
    """
    program = build("thumb", tmp_path, source, "-O1 -fno-toplevel-reorder -shared -fPIC")
    recording = PerfData.of(program)
    recording.sample(program["shown"])
    recording.sample(program["hidden"])
    output(binutil("thumb", "strip"), program.file)
    assert "PUBLIC" in _dump_syms(program.file, tmp_path / "store").read_text()
    options = "--sysroot", program.sysroot, "--debug-dir", tmp_path / "store"
    assert [each.functions[0] for each in recording.unwind(*options)] == ["shown", None]
    program.file.unlink()
    first = recording.unwind(*options)[0]["frames"][0]
    assert (first["function"], first["function_offset"]) == ("shown", 0)


def test_its_walker_shows_our_lines_and_inline_frames(tmp_path: Path) -> None:
    require("llvm-symbolizer")
    case, sysroot, store = (
        stepped("tails.c", "aarch64", "-O2 -g"),
        tmp_path / "full",
        tmp_path / "s",
    )
    write_sysroot([case], "full", sysroot)
    program = sysroot / case.program[1:]
    unspool("tables", program, "--format", "breakpad", "-o", f"{store}/")
    compared = 0
    for sample, dump in _dumps(case, sysroot, tmp_path, 25):
        if case.module_at(pc := sample.truth.frames[0]) == case.modules[0]:
            told = output("llvm-symbolizer", f"--obj={program}", hex(pc - case.modules[0].bias))
            expected = re.findall(r"^(\w+).*\n.*/(.*):(\d+):\d+$", told, re.M)
            walked = output(breakpad_tool("minidump_stackwalk"), "-c", dump, store)
            found = re.findall(r"^ ?\d+  \S+!(\w+) \[(\S+) : (\d+)", walked, re.M)
            assert found[: len(expected)] == expected
            compared += len(expected)
    assert compared > 10


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(3)
def test_a_store_stands_in_for_every_binary(row: str, tmp_path: Path) -> None:
    case, store, empty = stepped("tour.c", row), tmp_path / "store", tmp_path / "empty"
    write_sysroot([case], "bare", sysroot := tmp_path / "bare")
    unspool("tables", sysroot, "--format", "breakpad", "-o", store)
    empty.mkdir()
    for sample, dump in _dumps(case, sysroot, tmp_path, 5):
        thread = stack(dump, "--sysroot", empty, "--debug-dir", store)[0]
        assert_exact([Unwound(sample, thread)])
        assert thread["end"] == "outermost"
    assert unspool("stack", dump, "--sysroot", empty, "--debug-dir", store).err == ""


@pytest.mark.parametrize("row", ["x86_64", "aarch64"])
def test_the_tables_of_dump_syms_serve_a_binary_that_has_lost_its_own(
    row: str, tmp_path: Path
) -> None:
    case = stepped("chain.c", row)
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path, "full")
    files = [sysroot / module.path[1:] for module in case.modules]
    for file in files:
        _dump_syms(file, tmp_path / "store")
    program = files[0]
    output(binutil(row, "objcopy"), "-S", "-R", ".eh_frame", "-R", ".eh_frame_hdr", program)
    stacks = script(perf_data, "--sysroot", sysroot, "--debug-dir", tmp_path / "store")
    unwound = [Unwound(*pair) for pair in zip(samples, stacks, strict=True)]
    assert_exact(unwound)
    deepest = max(unwound, key=lambda each: len(each.sample.truth.frames)).stack["frames"]
    assert [
        (f["function"], f["method"]) for f in deepest if f["function"] in ("outer", "main")
    ] == [
        ("outer", "cfi"),
        ("main", "cfi"),
    ]


def test_a_file_of_another_build_or_a_damaged_one_names_nothing(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, _INLINED)
    recording = PerfData.of(program)
    recording.sample(program["here"])
    path = _dump_syms(program.file, tmp_path / "store")
    whole = path.read_text()
    program.file.unlink()

    def function(text: str) -> str | None:
        path.write_text(text, newline="")
        return recording.unwind("--sysroot", program.sysroot, "--debug-dir", path.parent)[
            0
        ].functions[-1]

    assert function(whole) == function(whole.replace("\n", "\r\n")) == "hidden"
    other_id = re.sub(r"(?<=CODE_ID \w{39})\w", lambda digit: "01"[digit[0] == "0"], whole)
    assert function(other_id) is None
    assert function(whole.replace("x86_64", "arm64", 1)) is None
    assert function(whole[:70]) is None
