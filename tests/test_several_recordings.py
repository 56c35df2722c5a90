"""`report A B C`: the sum is the single reports added up, and nothing is added that must not be."""

import gzip
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import (
    DEMO,
    UNSPOOL,
    Event,
    PerfData,
    assemble,
    binutil,
    output,
    refusal,
    unspool,
)
from tests.support import perfdata as perf
from tests.support.tracing import link

RECORDING, *SYSROOT = DEMO
_SOURCE = "func parse; nop; nop; endfunc parse; func eval; nop; nop; endfunc eval"


def _folded(*arguments: object, status: int = 0) -> Counter[str]:
    lines = unspool("report", "--format=folded", *arguments, status=status).out.splitlines()
    return Counter({path: int(n) for path, _, n in (line.rpartition(" ") for line in lines)})


def _own_costs(table: str) -> list[tuple[str, str, int]]:
    rows = (line.split() for line in table.splitlines() if "%" in line)
    return [(name, module, int(n.replace(",", ""))) for _, _, n, module, name in rows]


def _headings(table: str) -> list[str]:
    return [line for line in table.splitlines() if ": " in line]


def _times(count: int, stacks: Counter[str]) -> Counter[str]:
    return Counter({path: count * n for path, n in stacks.items()})


def _of_events(path: Path, *names: str, pid: int = perf.PID) -> Path:
    """Three samples of each, of period 1000."""
    events = [Event(name, perf.BASIC | perf.IDENTIFIER, id=n) for n, name in enumerate(names, 1)]
    recording = PerfData("x86_64", *events)
    recording.comm("app", pid)
    for n in [*range(len(names))] * 3:
        recording.sample(0x1000, event=n, pid=pid)
    path.write_bytes(recording.as_file())
    return path


def _build(folder: Path, row: str, name: str, parsing: int, source: str = _SOURCE, strip=False):
    """A recording of ten samples, and the option that finds its program."""
    folder.mkdir()
    program = assemble(row, folder, source)
    program.file.rename(program.file.with_name(name))
    program = replace(program, path=str(Path(program.path).with_name(name)))
    recording = PerfData.of(program, Event(fields=perf.BASIC))
    for n in range(10):
        recording.sample(program["parse" if n < parsing else "eval"])
    if strip:
        output(binutil(row, "strip"), program.file)
    return recording.write(folder), "--sysroot", program.sysroot


def test_every_kind_of_recording_adds_up(tmp_path):
    stored = [tmp_path / name for name in ("a.data", "b.callgrind", "c.pb.gz")]
    for path, wish in zip(stored, ("--focus=merge", "--time=-0.0001", "--hide=main"), strict=True):
        unspool("report", *DEMO, wish, "-o", path)
    singles = sum((_folded(path, *SYSROOT) for path in (RECORDING, *stored)), Counter())
    assert _folded(RECORDING, *stored, *SYSROOT) == singles
    err = unspool("report", RECORDING, *stored, *SYSROOT).err
    assert f"the sum of 4 recordings: {singles.total():,} samples of instructions" in err


def test_functions_are_matched_by_name_across_architectures_and_file_names(tmp_path):
    builds = (
        *_build(tmp_path / "a", "ppc32", "app-1", 2),
        *_build(tmp_path / "b", "aarch64", "app-2", 5),
    )
    both = "app-1,app-2"
    assert _own_costs(unspool("report", *builds).out) == [("eval", both, 13), ("parse", both, 7)]
    only = unspool("report", *builds, "--focus-module=app-2")
    assert _own_costs(only.out) == [("eval", "app-2", 5), ("parse", "app-2", 5)]
    assert "warning" not in only.err and "kept 10 of 20 samples" in only.err


def test_nameless_code_keeps_its_address_only_within_one_build(tmp_path):
    first = _build(tmp_path / "a", "aarch64", "app", 2, strip=True)
    other = _build(tmp_path / "b", "aarch64", "app", 2, f"{_SOURCE}; nop", strip=True)
    alone = _folded(*first)
    assert all("app+0x" in path for path in alone) and _folded(*first, first[0]) == _times(2, alone)
    out, err = unspool("report", *first, *other)
    assert _own_costs(out) == [("[app]", "app", 20)] and "summed by file in app" in err
    assert unspool("report", *first, *other, "--focus=[app]").out == out


def test_one_kallsyms_for_two_kernels_is_warned_of(tmp_path):
    (kallsyms := tmp_path / "kallsyms").write_text("ffffffff81000000 T read_zero\n")
    for release in "6.1", "6.12":
        recording = PerfData("x86_64", Event(fields=perf.BASIC))
        recording.texts[perf.RELEASE] = release
        recording.sample(0xFFFFFFFF81000010, mode=perf.KERNEL_MODE)
        (tmp_path / f"{release}.data").write_bytes(recording.as_file())
    old, new = tmp_path / "6.1.data", tmp_path / "6.12.data"
    assert "2 kernels" in unspool("report", old, new, "--kallsyms", kallsyms).err
    assert "kernels" not in unspool("report", old, old, "--kallsyms", kallsyms).err.split()


@pytest.mark.parametrize(
    ("first", "second", "tables"),
    [
        ("cycles:u", "cycles:P", ["cycles: 6"]),
        ("cycles:u", "cycles:u", ["cycles:u: 6"]),
        ("cycles:u", "cycles:k", ["cycles:u: 3", "cycles:k: 3"]),
        ("cycles cycles:u", "cycles:u", ["cycles: 3", "cycles:u: 6"]),
        ("cycles", "page-faults", ["cycles: 3", "page-faults: 3"]),
        ("irq:entry", "irq:exit", ["irq:entry: 3", "irq:exit: 3"]),
    ],
)
def test_which_events_are_added(first, second, tables, tmp_path):
    files = _of_events(tmp_path / "a", *first.split()), _of_events(tmp_path / "b", *second.split())
    out, err = unspool("report", *files)
    assert _headings(out) == [f"{table} samples" for table in tables]
    assert ("not added" in err) == (len(tables) > 1)
    assert ("is the sum of cycles:u, cycles:P" in err) == (second == "cycles:P")


def test_samples_and_nanoseconds_stay_apart_until_weighed_by_period(tmp_path):
    counted, timed = _of_events(tmp_path / "a", "cpu-clock"), tmp_path / "b.pb.gz"
    unspool("report", counted, "--weight=period", "-o", timed)
    out, err = unspool("report", counted, timed)
    assert _headings(out) == ["cpu-clock: 3 samples", "cpu-clock (ns): 3,000 ns"]
    assert "--weight period" in err
    assert _folded(counted, timed, "--event=cpu-clock (ns)").total() == 3000
    joined = unspool("report", counted, timed, "--weight=period").out
    assert _headings(joined) == ["cpu-clock: 6,000 ns"]


def test_exact_traces_add_up_but_not_with_samples(tmp_path):
    source, trace = tmp_path / "seven.c", tmp_path / "seven.callgrind"
    source.write_text(
        "__attribute__((noipa)) void leaf(void) {}\n"
        "int main(void) { for (int n = 0; n < 7; n++) leaf(); }\n"
    )
    unspool("trace", "-o", trace, link("aarch64", tmp_path / "seven", source, "-static"))
    out, err = unspool("report", trace, RECORDING, trace, *SYSROOT, "--top=0", status=1)
    assert re.search(r" 14 +seven +leaf\n", out) and "merge" not in out
    assert f"unspool: {RECORDING}: its counts are sampled, and those of {trace} are exact" in err


def test_a_filter_need_match_in_one_recording_only(tmp_path):
    files = [_of_events(tmp_path / str(pid), "cycles", pid=pid) for pid in (5, 6)]
    out, err = unspool("report", *files, "--pid=6")
    assert _headings(out) == ["cycles: 3 samples"] and "warning" not in err
    assert unspool("report", *files, "--pid=6,7").err.count("matches nothing") == 1
    assert "--comm ap matches nothing; did you mean app?" in refusal("report", *files, "--comm=ap")


def test_a_folder_with_bad_files_and_others(tmp_path):
    (threads := tmp_path / "deep/threads").mkdir(parents=True)
    for path in tmp_path / "board-1", threads / "data":
        shutil.copy(RECORDING, path)
    (threads / "data.0").touch()
    (tmp_path / "cut.data").write_bytes(RECORDING.read_bytes()[:50])
    (tmp_path / "notes").write_text("version 2\n")
    (tmp_path / "latest.data").symlink_to("board-1")
    (tmp_path / "notes.gz").write_bytes(gzip.compress(b"From the lab.\n"))
    output("tar", "-C", tmp_path, "-cf", tmp_path / "notes.tar", "notes")
    sum_ = tmp_path / "sum.folded"
    err = unspool("report", tmp_path, *SYSROOT, "-o", sum_, status=1).err
    assert _folded(sum_) == _times(2, _folded(*DEMO))
    bad, other, total, _ = err.splitlines()
    assert bad.startswith(f"unspool: {tmp_path}/cut.data: ") and other.endswith("/notes and 2 more")
    assert "2 of 3 recordings" in total
    assert unspool("report", threads, *SYSROOT) == unspool("report", *DEMO)


def test_nothing_is_written_if_nothing_can_be_read(tmp_path):
    assert "no recording" in refusal("report", tmp_path)
    err = unspool("report", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "x.svg", status=1).err
    assert err.count("\n") == 2 and not list(tmp_path.iterdir())


def test_the_summary_of_many_is_short_and_names_a_missing_file_once(tmp_path):
    for n in range(40):
        (tmp_path / f"{n}.data").symlink_to(RECORDING)
        (tmp_path / f"{n}.folded").write_text(f"main;f{n} {n + 1}\n")
    err = unspool("report", tmp_path).err
    assert err.count("\n") == 4 and err.count("/bin/sensors") == 1 and "820 samples of fold" in err


@pytest.mark.parametrize("kind", ["html", "svg", "pprof", "firefox", "callgrind"])
def test_each_format_has_the_same_bytes_for_any_jobs(kind, tmp_path):
    files = RECORDING, _of_events(tmp_path / "a", "cycles"), RECORDING
    one, two = tmp_path / "one", tmp_path / "two"
    said = [
        unspool("report", *files, *SYSROOT, "--format", kind, "-j", jobs, "-o", path)
        for jobs, path in ((1, one), (2, two))
    ]
    data = gzip.decompress(one.read_bytes()) if kind == "pprof" else one.read_bytes()
    assert said[0] == said[1] and one.read_bytes() == two.read_bytes()
    assert (b"and 2 more" if kind == "html" else b"merge_sort") in data
    if kind in ("pprof", "callgrind"):
        assert _folded(one) == _times(2, _folded(*DEMO))


@pytest.mark.parametrize("wish", ["--format=perf", "--format=gmon", "--verbose"])
def test_what_needs_samples_is_refused(wish):
    assert "one recording, not a sum" in refusal("report", RECORDING, RECORDING, wish)


def test_no_input_is_overwritten(tmp_path):
    (stacks := tmp_path / "a.folded").write_text("main;f 1\n")
    assert "one of the recordings" in refusal("report", RECORDING, stacks, "-o", stacks)
    assert "one of the recordings" in refusal("report", tmp_path, "-o", stacks)
    for _ in range(2):  # a picture is no recording
        unspool("report", tmp_path, "-o", tmp_path / "sum.svg")
    assert "sum them" in refusal("diff", tmp_path, stacks)


def test_a_regression_between_sums_of_nanoseconds(tmp_path):
    for side, slow in ("old", 11), ("new", 71):
        program = assemble("x86_64", tmp_path, _SOURCE)
        recording = PerfData.of(program, Event("cpu-clock", perf.BASIC))
        for n in range(100):
            recording.sample(program["parse" if n < slow else "eval"], period=1_001_001)
        (path := tmp_path / f"{side}.data").write_bytes(recording.as_file())
        options = "--sysroot", program.sysroot, "--weight=period"
        unspool("report", path, path, *options, "-o", tmp_path / f"{side}.callgrind")
    sums = tmp_path / "old.callgrind", tmp_path / "new.callgrind"
    assert "over 5%: parse" in unspool("diff", *sums, "--fail-over=5", status=3).err


def test_with_no_file_the_usual_one_is_read(tmp_path):
    def run(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*UNSPOOL, *words], cwd=tmp_path, capture_output=True, text=True)

    done = run("report")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "unspool record" in done.stderr
    _of_events(tmp_path / "perf.data", "cycles")
    assert run("script").stdout.count("cycles") == 3
    _of_events(tmp_path / "unspool.data", "page-faults")
    done = run("report")
    assert done.stdout.startswith("page-faults: 3") and "not perf.data" in done.stderr
