"""`diff` by amounts, the line on the total, and JSON."""

import json
import random
from pathlib import Path

import pytest

import unspool as library
from tests.support import build, unspool
from tests.support.named_runs import MS, NamedRuns, Sampled
from tests.support.protobuf import Pprof
from tests.support.recording import require_sampling
from unspool.frames import Frame, Kind, Method
from unspool.outputs.callgrind import callgrind_lines
from unspool.profile.amounts import Amount
from unspool.profile.noise import AbsoluteNoise
from unspool.profile.summed import Sums
from unspool.profile.weights import weights_by_event

USUAL = {"main parse": 300, "main eval": 700}
GATE = "--absolute", "--fail-over=20"


def _times(factor, paths=USUAL):
    return {path: round(count * factor) for path, count in paths.items()}


@pytest.fixture
def runs(tmp_path):
    return NamedRuns(tmp_path)


@pytest.fixture
def pair(runs):
    """The arguments that compare two runs of one event each."""

    def arguments(before, after, lost=0):
        files = runs.write("before", before), runs.write("after", after, lost=lost)
        return *files, "--kallsyms", runs.kallsyms

    return arguments


def _json(*arguments, status=0):
    out = unspool("diff", *arguments, "--json", status=status).out
    return json.loads(out, parse_constant=pytest.fail)


def _folded(file, paths):
    file.write_text("".join(f"{path.replace(' ', ';')} {n}\n" for path, n in paths.items()))
    return file


def _trace(file, paths):
    sums = Sums()
    for path, count in paths.items():
        frames = [Frame(0, Kind.CALL, Method.CODE, name) for name in reversed(path.split())]
        sums.add([sums.step[(frame,)] for frame in frames], "instructions", count)
    profile = sums.profile("trace", exact=True)
    file.write_text("".join(callgrind_lines(profile, weights_by_event(profile, False))))
    return file


def _pprof(file, paths, period):
    made = Pprof("samples/count", "cpu/nanoseconds")
    for path, count in paths.items():
        made.sample([made.location(name) for name in path.split()[::-1]], count, count * period)
    file.write_bytes(bytes(made))
    return file


def test_twice_the_work_in_the_same_proportions_fails(pair):
    files = pair(Sampled(USUAL), Sampled(_times(2)))
    out, err = unspool("diff", *files, *GATE, status=3)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[0].endswith("before, 1.00 s of cpu-clock in 1,000 samples")
    assert lines[3] == "700.0 ms 1.40 s +100.0% 700.0 ms 1.40 s +100.0% grew eval"
    assert lines[-1] == "total: from 1.00 s to 2.00 s of cpu-clock (+100.0%)"
    assert "over 20%: the total, from 1.00 s to 2.00 s (+100.0%)\n" in err
    assert "over 20%: parse, self cost from 300.0 ms to 600.0 ms (+100.0%)\n" in err
    by_shares = unspool("diff", *files, "--fail-over=0").out.splitlines()[-1]
    assert by_shares.startswith(lines[-1]) and "--absolute" in by_shares


@pytest.mark.parametrize("faster", [{"main eval": 230}, {"main eval": 130, "main eval hash": 100}])
def test_a_program_that_got_faster_passes(faster, pair):
    files = pair(Sampled(USUAL), Sampled(USUAL | faster))
    assert "(-47.0%)" in unspool("diff", *files, *GATE).out
    assert "over 20%: parse" in unspool("diff", *files, "--fail-over=20", status=3).err


@pytest.mark.parametrize(
    ("after", "name"),
    [({"main parse": 500, "main eval": 100}, "parse"), (USUAL | {"main log": 80}, "log")],
)
def test_a_function_can_fail_though_the_total_does_not(after, name, pair):
    found = _json(*pair(Sampled(USUAL), Sampled(after)), *GATE, status=3)
    assert [each["function"] for each in found["regressions"]] == [name]


def test_the_rate_of_sampling_does_not_matter(pair):
    files = pair(Sampled(USUAL), Sampled(_times(4), MS // 4))
    out = unspool("diff", *files, "--absolute", "--fail-over=0").out
    assert "no change" in out and out.endswith("from 1.00 s to 1.00 s of cpu-clock (=)\n")
    assert unspool("diff", *files).out.endswith("from 1.00 s to 1.00 s of cpu-clock (=)\n")


def test_a_counter_is_compared_by_its_events(pair):
    files = pair(Sampled(USUAL, 2 * MS, "cycles:u"), Sampled(USUAL, 3 * MS, "cycles:u"))
    out = unspool("diff", *files, *GATE, status=3).out
    assert "from 2.00 G to 3.00 G events of cycles:u (+50.0%)" in out


def test_growth_that_is_spread_thin_fails_by_the_total(pair):
    before, after = (Sampled({f"f{n}": count for n in range(200)}) for count in (5, 7))
    (found,) = _json(*pair(before, after), *GATE, status=3)["regressions"]
    assert (found["function"], found["before"], found["after"]) == ("[total]", 1000 * MS, 1400 * MS)


def test_a_total_of_few_samples_is_noise(pair):
    out, err = unspool("diff", *pair(Sampled(_times(0.02)), Sampled(_times(0.03))), *GATE)
    assert "(~+50.0%)" in out and "over 20%, but within noise" in err


def test_chance_seldom_passes_the_margin():
    """Of 100 ms that are sampled at random, at two rates. It allows 1 false alarm in 100."""
    chance, alarms = random.Random(1), 0
    for _ in range(500):
        counts = (sum(chance.random() < 0.1 for _ in range(ticks)) for ticks in (250, 1000))
        old, new = (Amount(n * ms, "ms", n) for n, ms in zip(counts, (4, 1), strict=True))
        alarms += abs(new.value - old.value) > AbsoluteNoise(1, old, new).margin(
            old.value, new.value
        )
    assert alarms <= 5


def test_the_total_is_of_what_the_filters_leave(pair):
    files = pair(Sampled(USUAL), Sampled({"main parse": 300, "main eval": 1700}))
    assert "from 300.0 ms to 300.0 ms" in unspool("diff", *files, *GATE, "--focus=parse").out
    assert "from 500.0 ms to 500.0 ms" in unspool("diff", *files, *GATE, "--time=0-0.4995").out


def test_waits_are_compared_by_their_length(pair):
    files = pair(Sampled(USUAL, MS // 2, "off-cpu"), Sampled(USUAL, MS, "off-cpu"))
    assert "from 500.0 ms to 1.00 s of off-cpu" in unspool("diff", *files, *GATE, status=3).out


def test_lost_samples_are_made_up_for(pair, runs):
    files = pair(Sampled(USUAL), Sampled(_times(1.1)), lost=900)
    last = unspool("diff", *files, *GATE, status=3).out.splitlines()[-1]
    assert "to 2.00 s" in last and "assuming that the 45.0% of its samples that" in last
    profiles = map(library.Session(kallsyms=runs.kallsyms).profile, files[:2])
    assert library.compare(*(p.filter(focus="main") for p in profiles)).total().after == 2000 * MS


def test_sums_of_samples_say_what_they_assume(runs, tmp_path):
    after = _folded(tmp_path / "after", _times(2))
    for before in _folded(tmp_path / "folded", USUAL), runs.write("before", Sampled(USUAL)):
        total = _json(before, after, "--kallsyms", runs.kallsyms, *GATE, status=3)["total"]
        assert (total["before"], total["after"], total["unit"]) == (1000, 2000, "samples")
        assert total["assumptions"] == ["both runs were sampled at one rate"]


def test_folded_periods_are_set_against_a_recordings(runs, tmp_path):
    paths = {"main parse": 301, "main eval": 699}
    files = runs.write("before", Sampled(paths)), _folded(tmp_path / "after", _times(MS, paths))
    total = _json(*files, "--kallsyms", runs.kallsyms, *GATE)["total"]
    assert (total["after"], total["unit"], total["growth"]) == (1000 * MS, "ns", 0)
    assert total["assumptions"] == [f"the counts of {files[1]} are periods"]


def test_pprof_is_compared_by_its_nanoseconds(tmp_path):
    paths = {"main parse": 301, "main eval": 699}
    files = _pprof(tmp_path / "a", paths, MS), _pprof(tmp_path / "b", paths, 2 * MS)
    assert "from 1.00 s to 2.00 s" in unspool("diff", *files, *GATE, status=3).out
    assert "from 1.00 s to 2.00 s" in unspool("diff", *files).out
    found = library.compare(*map(library.Session().profile, files), absolute=True)
    assert found.functions()[0].self_after == 2 * 699 * MS


def test_the_total_of_exact_profiles_is_judged_too(tmp_path):
    files = [_trace(tmp_path / f"{n}", {f"f{i}": n for i in range(200)}) for n in (10, 13)]
    unspool("diff", *files, "--fail-over=20")
    err = unspool("diff", *files, *GATE, status=3).err
    assert err.endswith("over 20%: the total, from 2,000 to 2,600 (+30.0%)\n")


def test_what_cannot_be_compared_is_refused(runs, tmp_path):
    clock = runs.write("clock", Sampled(USUAL))
    counts = _folded(tmp_path / "folded", USUAL)
    for files, advice in [
        ((clock, runs.write("cycles", Sampled(USUAL, event="cycles"))), "with one event"),
        ((clock, runs.write("waits", Sampled(USUAL, event="off-cpu"))), "with one event"),
        ((_trace(tmp_path / "trace", USUAL), counts), "trace both"),
        ((counts, _folded(tmp_path / "periods", _times(MS))), "--weight period"),
    ]:
        arguments = "diff", *files, "--kallsyms", runs.kallsyms
        out, err = unspool(*arguments, "--absolute", status=1)
        last = err.splitlines()[-1]
        assert not out and advice in last and last.endswith("omit --absolute to compare shares")
        assert unspool(*arguments).out.endswith("which cannot be compared\n")


@pytest.mark.parametrize("options", ["--json --format=svg", "--absolute --weight=samples"])
def test_options_that_contradict(options):
    assert "Usage:" in unspool("diff", "a", "b", *options.split(), status=2).err


def test_json_has_every_function_and_no_infinity(pair, tmp_path):
    many = {f"main f{n}": 10 for n in range(40)}
    files = pair(Sampled(many), Sampled(many | {"main new": 400}))
    found = _json(*files, "--fail-over=5", status=3)
    assert found["after"] == {
        "source": str(files[1]),
        "event": "cpu-clock",
        "samples": 800,
        "cost": 800 * MS,
        "unit": "ns",
    }
    assert (found["unit"], found["total"]["growth"], len(found["functions"])) == ("share", 1, 42)
    first = found["functions"][0]
    assert tuple(first) == library.Difference._fields and first["self_growth"] is None
    assert found["regressions"] == [
        {"function": "new", "cost": "self", "before": 0, "after": 0.5, "growth": None}
    ]
    assert "total: from" in unspool("diff", *files, "--top=30", "-o", tmp_path / "a.json").err
    written = json.loads((tmp_path / "a.json").read_text())
    assert written["functions"] == found["functions"][:30] and "regressions" not in written
    manual = (Path(__file__).parents[1] / "docs/compare.md").read_text()
    keys = {*found, *found["after"], *found["total"], *first, *found["regressions"][0]}
    assert not {key for key in keys if f"`{key}`" not in manual}


def test_the_library_compares_amounts(runs, tmp_path):
    files = runs.write("before", Sampled(USUAL)), runs.write("after", Sampled(USUAL, 2 * MS))
    profiles = list(map(library.Session(kallsyms=runs.kallsyms).profile, files))
    shares, found = library.compare(*profiles), library.compare(*profiles, absolute=True)
    assert shares.total() == found.total() == (1000 * MS, 2000 * MS, "ns", 1, True, ())
    rows = found.regressions(20)
    assert [row.function for row in rows] == ["[total]", "eval", "parse", "main"]
    assert (rows[0].total_after, rows[1].self_after) == (2000 * MS, 1400 * MS)
    assert shares.regressions(20) == found.regressions(100) == []
    for name in "a.txt", "a.svg", "a.json":
        unspool("diff", *files, "--kallsyms", runs.kallsyms, "--absolute", "-o", tmp_path / name)
        found.write(tmp_path / f"ours-{name}")
        assert (tmp_path / f"ours-{name}").read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.test_all
def test_real_recordings_at_different_rates(tmp_path):
    """A run is timed by its CPU, so load does not matter."""
    require_sampling()
    source = (Path(__file__).parent / "programs/stages.c").read_text()
    program = build("x86_64", tmp_path, source).file
    for name, rate, ms in ("first", 1000, 1000), ("second", 4000, 1000), ("twice", 4000, 2000):
        unspool("record", "-e", "cpu-clock:u", "-F", rate, "-o", tmp_path / name, program, 100, ms)
    unspool("diff", tmp_path / "first", tmp_path / "second", *GATE)
    unspool("diff", tmp_path / "first", tmp_path / "twice", *GATE, status=3)
    unspool("diff", tmp_path / "twice", tmp_path / "first", *GATE)
