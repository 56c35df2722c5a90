"""`diff`: what changed, and what is only noise."""

import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import DEMO, Event, PerfData, assemble, build, refusal, unspool
from tests.support import perfdata as perf
from tests.support.recording import require_sampling
from unspool.frames import End, Frame, Kind, Method
from unspool.profile.comparison import Comparison
from unspool.profile.model import Profile, Sample
from unspool.profile.runs import Samples
from unspool.profile.summed import Sums

BEFORE = "old;main;parse 3000\nold;main;eval 6000\nold;main;log 1000\nold;main;rare 3\n"
AFTER = "new;main;parse 8000\nnew;main;eval 12000\nnew;main;rare 12\n"


def _files(folder, *texts):
    paths = [folder / name for name in ("before", "after")]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def _rows(text):
    """By function: its figures and its verdict."""
    rows = (line.split() for line in text.splitlines()[3:-2])
    return {row[-1]: row[:-1] for row in rows}


def _changed(text):
    return {name: row[-1] for name, row in _rows(text).items() if row[-1] in ("grew", "shrank")}


def test_the_table_compares_shares(tmp_path):
    out = unspool("diff", *_files(tmp_path, BEFORE, AFTER)).out
    rows = _rows(out)
    assert _changed(out) == {"parse": "grew", "log": "shrank"}
    assert rows["parse"][:3] == ["29.99%", "39.98%", "+33.3%"] and rows["log"][2] == "gone"
    assert rows["rare"][2:3] + rows["rare"][-1:] == ["~+99.9%", "noise"]


@pytest.mark.parametrize(("limit", "status"), [("33", 3), ("34%", 0)])
def test_fail_over(limit, status, tmp_path):
    files, table = _files(tmp_path, BEFORE, AFTER), tmp_path / "diff.txt"
    err = unspool("diff", *files, "--fail-over", limit, "-o", table, status=status).err
    assert ("parse, self cost" in err) == bool(status) and "parse" in table.read_text()


def test_growth_that_is_spread_thin_shows_in_the_total(tmp_path):
    texts = (
        "".join(f"main;parse;f{n} {count}\n" for n in range(100)) + "main;eval 8000\n"
        for count in (20, 30)
    )
    assert (
        "parse, total" in unspool("diff", *_files(tmp_path, *texts), "--fail-over=9", status=3).err
    )


def test_periods_are_not_taken_for_samples(tmp_path):
    texts = (f"a {n * 1001001}\nb {(100 - n) * 1001001}\n" for n in (49, 53))
    out, err = unspool("diff", *_files(tmp_path, *texts))
    assert not _changed(out) and "periods of 1001001" in err


def test_the_flame_graph(tmp_path):
    files = _files(tmp_path, BEFORE, AFTER.replace("rare", "<b>&"))
    unspool("diff", *files, "-o", tmp_path / "diff.svg")
    boxes = {b.get("data-name"): b for b in ElementTree.parse(tmp_path / "diff.svg").iter()}

    def redness(name):
        red, _, blue = bytes.fromhex(boxes[name][1].get("fill")[1:])
        return red - blue

    assert redness("parse") > 0 > redness("log") and redness("eval") == redness("<b>&") == 0
    widths = [float(boxes[name].get("width")[:-1]) for name in ("main", "parse", "log")]
    assert widths == pytest.approx([100, 35, 5], abs=0.05)
    assert "within noise" in boxes["eval"][0].text


def test_each_side_has_its_own_sysroot_and_architecture(tmp_path):
    source = "func parse; nop; nop; endfunc parse; func eval; nop; nop; endfunc eval"
    arguments = []
    for side, row, parsing in (("before", "ppc32", 200), ("after", "aarch64", 600)):
        (folder := tmp_path / side).mkdir()
        program = assemble(row, folder, source)
        recording = PerfData.of(program, Event(fields=perf.BASIC))
        for n in range(1000):
            recording.sample(program["parse" if n % 5 < parsing / 200 else "eval"])
        arguments += [recording.write(folder), f"--{side}-sysroot", program.sysroot]
    assert _changed(unspool("diff", *arguments).out) == {"parse": "grew", "eval": "shrank"}


def test_addresses_are_not_matched_across_builds(tmp_path):
    files = _files(tmp_path, "libz.so+0x10 900\nmain 900\n", "libz.so+0x80 900\nmain 900\n")
    assert set(_rows(unspool("diff", *files).out)) == {"[libz.so]", "main"}


def test_paths_match_whatever_starts_the_program(tmp_path):
    glibc = "app;_start;__libc_start_main;__libc_start_call_main;main;f 900\n"
    glibc += "app;clone3;start_thread;g 90\n"
    stripped = "app;libc.so.6+0x10;__libc_start_main;libc.so.6+0x80;main;f 900\napp;clone;g 90\n"
    rows = _rows(unspool("diff", *_files(tmp_path, glibc, stripped), "--fail-over=0").out)
    assert set(rows) == {"main", "f", "g"}


def test_filters_apply_to_both_sides(tmp_path):
    unspool("report", *DEMO, "-o", folded := tmp_path / "demo.folded")
    rows = _rows(unspool("diff", folded, *DEMO, "--focus=decode", "--hide=checksum").out)
    assert rows["decode"][3:] == ["100.00%", "100.00%", "=", "same"] and "checksum" not in rows


def test_an_input_is_not_overwritten(tmp_path):
    before, after = _files(tmp_path, BEFORE, AFTER)
    assert "itself" in refusal("diff", before, after, "--format=top", "-o", before)
    assert before.read_text() == BEFORE


def _real_changes(*runs):
    """Each run is the function of each of its samples, in the order of time."""

    def run(names):
        sums = Sums()
        steps = {n: sums.step[(Frame(0, Kind.CALL, Method.CFI, str(n)),)] for n in set(names)}
        stacks = {n: sums.stacks.add([step], End.OUTERMOST) for n, step in steps.items()}
        samples = [Sample(1, 1, "app", t, 0, "cycles", 1, stacks[n]) for t, n in enumerate(names)]
        profile = Profile("run", [samples], sums.stacks, sums.profile("").frames_of)
        return Samples(profile, False).run("cycles")

    return {d.name for d in Comparison(*map(run, runs)).differences if d.deciding}


@pytest.mark.parametrize(("functions", "burst"), [(60, 1), (4, 40)])
def test_neither_many_functions_nor_bursts_raise_alarms(functions, burst):
    chance = random.Random(1)

    def run():
        return [n for n in chance.choices(range(functions), k=3200 // burst) for _ in range(burst)]

    assert sum(bool(_real_changes(run(), run())) for _ in range(20)) <= 1


def test_a_phase_is_not_taken_for_scatter():
    before, after = (["read"] * 8000 + ["sort"] * n + ["write"] * 6000 for n in (6000, 6600))
    assert "sort" in _real_changes(before, after)


@pytest.mark.test_all
def test_real_recordings_show_a_planted_regression_and_no_other(tmp_path):
    """The stages alternate quickly and a run is timed by its CPU, so load does not matter."""
    require_sampling()
    source = (Path(__file__).parent / "programs/stages.c").read_text()
    program = build("x86_64", tmp_path, source).file
    rate = min(25_000, int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text()))
    options = "-e", "cpu-clock:u", "-F", rate, "--stack-size", 512, "--no-inline"
    for name, percent in (("first", 100), ("second", 100), ("slower", 110)):
        unspool("record", *options, "-o", tmp_path / name, program, percent, 10**8 // rate)
    first, second, slower = (tmp_path / name for name in ("first", "second", "slower"))
    assert not _changed(unspool("diff", first, second, "--fail-over=0").out)
    out = unspool("diff", first, slower, "--fail-over=3", status=3).out
    assert [name for name, verdict in _changed(out).items() if verdict == "grew"] == ["decode"]
