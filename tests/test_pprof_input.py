"""pprof profiles as input: Go's, against `go tool pprof`; our own; and ones made by hand."""

import gzip
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from unspool import limits
from unspool.cli import main
from unspool.errors import UnspoolError
from unspool.frames import Kind
from unspool.modules.locate import Locator
from unspool.profile.totals import totals_by_event
from unspool.sources.opening import open_recording
from unspool.sources.unwinding import Unwinding

from .support.command import DEMO, refusal, unspool
from .support.damage import capped
from .support.exports import ROWS, Row, as_callgrind, costs_of, export, summed, timed_recording
from .support.programs import demo_program
from .support.protobuf import Pprof, field, numbers, packed, varint
from .support.tools import output, require
from .support.viewers import pprof, pprof_costs

_GO_PROGRAM = Path(__file__).parent / "programs/go_profiles/main.go"


def _totals(file, by_period=False):
    """By event, in the recording's order."""
    with open_recording(file, Unwinding(Locator())) as recording:
        if by_period:
            recording.profile.prefer_periods()
        found = {totals.event: totals for totals in totals_by_event(recording.profile, by_period)}
        return {event: found[event] for event in recording.events if event in found}


def _costs(totals):
    return {cost.function.label: (cost.own, cost.total) for cost in totals.costs()}


def _folded(*arguments, stdin=b""):
    return unspool("report", "--format", "folded", *arguments, stdin=stdin).out


def _saved(data, folder):
    (file := folder / "input").write_bytes(bytes(data))
    return file


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    require("go")
    folder = tmp_path_factory.mktemp("go")
    output("go", "run", _GO_PROGRAM, cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "sample_type", "event", "unit"),
    [
        ("cpu", "samples", "cpu-clock", "samples"),
        ("cpu", "cpu", "cpu-clock", "ns"),
        ("heap", "inuse_space", "inuse_space", "bytes"),
        ("heap", "alloc_objects", "alloc_objects", "objects"),
        ("block", "delay", "delay", "ns"),
        ("mutex", "contentions", "contentions", "contentions"),
        ("goroutine", "goroutine", "goroutine", "goroutines"),
    ],
)
def test_gos_profiles_have_the_costs_that_pprof_shows(go, kind, sample_type, event, unit):
    file = go / f"{kind}.pb.gz"
    totals = _totals(file, by_period=sample_type == "cpu")[event]
    scale = ["-unit=ns"] if unit == "ns" else ["-unit=B"] if unit == "bytes" else []
    table = pprof(
        file, "-top", "-nodefraction=0", "-nodecount=9999", f"-sample_index={sample_type}", *scale
    )
    rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+%  (\S+)", table, re.M)
    expected = {name: (int(own), int(total)) for own, total, name in rows if int(total)}
    assert expected and (_costs(totals), totals.unit) == (expected, unit)


@pytest.mark.parametrize("kind", ["heap", "allocs", "block"])
def test_the_event_that_pprof_shows_comes_first(go, kind):
    file = go / f"{kind}.pb.gz"
    shown = re.search(r"^Type: (\w+)", pprof(file, "-top"), re.M)[1]
    assert unspool("report", file).out.startswith(f"{shown}: ")


def test_an_event_is_chosen_and_headed_with_its_unit(go):
    table = unspool("report", go / "heap.pb.gz", "--event", "alloc_space").out
    assert re.match(r"alloc_space: [\d,]+ bytes\n +self +total +bytes ", table)
    assert "objects" not in table


def test_a_cpu_profiles_periods_are_nanoseconds(go):
    file = go / "cpu.pb.gz"
    total = int(re.search(r"of (\d+)ns total", pprof(file, "-top", "-unit=ns"))[1])
    assert unspool("report", file, "--weight=period").out.startswith(f"cpu-clock: {total:,} ns\n")
    assert f"{total:,} ns of cpu-clock" in unspool("diff", file, file, "--weight=period").out


@pytest.mark.parametrize("name", ["x.pprof", "x.callgrind"])
def test_bytes_stay_bytes_in_an_export_and_under_a_filter(name, tmp_path):
    made = _small("space/bytes")
    made.sample([made.location("other")], 100)
    out, err = unspool("report", export(tmp_path, name, _saved(made, tmp_path)), "--focus=leaf")
    assert out.startswith("space: 300 bytes\n") and "kept 300 of 400 bytes of space" in err


def test_gos_inlined_functions_can_be_left_out(go):
    assert "main.main;main.spin;main.mix " in _folded(go / "cpu.pb.gz")
    assert "main.mix" not in _folded(go / "cpu.pb.gz", "--no-inline")


def test_a_cpu_profile_is_compared_with_a_recording_of_the_clock(go, tmp_path):
    out, err = unspool("diff", go / "cpu.pb.gz", *timed_recording(tmp_path))
    assert out.count("samples of cpu-clock") == 2 and "no event in common" not in err


def test_a_difference_is_refused(go, tmp_path):
    file = tmp_path / "difference.pb.gz"
    pprof(go / "block.pb.gz", "-proto", f"-output={file}", f"-diff_base={go / 'mutex.pb.gz'}")
    assert "negative values" in refusal("report", file)


def test_our_own_file_has_the_stacks_of_its_recording(tmp_path):
    file = export(tmp_path, "x.pb.gz", *DEMO)
    plain = gzip.decompress(file.read_bytes())
    expected = _folded(*DEMO)
    assert _folded(file) == _folded(_saved(plain, tmp_path)) == expected
    assert _folded("-", stdin=plain) == _folded("-", stdin=file.read_bytes()) == expected


def _rows(profile):
    """All that the format keeps. A tail call is a call there."""
    rows = Counter()
    for batch in profile.batches():
        for sample in batch:
            frames = tuple(
                (f.label, f.file, f.line, f.module, f.build_id, f.kind.replace("tail-", ""))
                for step in profile.stacks.steps(sample.stack)
                for f in profile.frames_of(step)
            )
            rows[sample.task, profile.stacks.end(sample.stack), frames] += sample.period
    return rows


def test_every_shape_of_stack_comes_back_and_can_be_written_again(tmp_path):
    file = export(tmp_path, "x.pprof", as_callgrind(summed(ROWS), tmp_path))
    with open_recording(file, Unwinding(Locator())) as recording:
        assert _rows(recording.profile) == _rows(summed(ROWS))
    assert pprof_costs(export(tmp_path, "again.pprof", file)) == costs_of(ROWS)


def test_a_function_with_no_name_stays_so(tmp_path):
    file = export(tmp_path, "x.pprof", as_callgrind(summed([Row("prog+0x1a0", 1)]), tmp_path))
    with open_recording(file, Unwinding(Locator())) as recording:
        (frame,) = recording.profile.frames_of(0)
    assert (frame.function, frame.function_address, frame.kind) == (None, 0x1A0, Kind.CALL)


def test_our_periods_and_exact_counts_keep_their_units(tmp_path):
    file = export(tmp_path, "x.pprof", *timed_recording(tmp_path), "--weight", "period")
    assert unspool("report", file).out.startswith("cpu-clock: 10,000,000 ns\n")
    rows = [Row("main f", 90, "instructions"), Row("main f", 4, "calls")]
    file = export(tmp_path, "exact.pprof", as_callgrind(summed(rows, exact=True), tmp_path))
    assert re.search(r"90 instructions\n(.*\n)+.* 90 +4 +prog +f\n", unspool("report", file).out)


def _small(*sample_types):
    made = Pprof(*sample_types or ["samples/count"])
    made.sample([made.location("leaf"), made.location("main")], *[300] * len(sample_types or [1]))
    return made


@pytest.mark.parametrize("seed", range(8))
def test_fields_in_any_order_packed_or_not_and_unknown_ones(seed, tmp_path):
    unknown = (
        field(99, 1 << 60) + field(16, b"\xff" * 9) + b"\xa1\1" + bytes(8) + b"\xad\1" + bytes(4)
    )
    made = Pprof("samples/count")
    root, inner, leaf = made.location("main"), made.location("inner", "outer"), made.location("f")
    samples = (
        field(2, 5) + field(1, leaf) + unknown + field(1, inner) + field(1, root),
        field(1, packed([leaf, inner])) + field(2, packed([300])) + field(1, root),
        field(1, root) + field(2, 1),
    )
    fields = [*made.fields, *(field(2, sample) for sample in samples), unknown]
    dice = random.Random(seed)
    dice.shuffle(fields)
    places = sorted(dice.choices(range(len(fields)), k=len(made.string_fields)))
    for place, string in reversed(list(zip(places, made.string_fields, strict=True))):
        fields.insert(place, string)
    (totals,) = _totals(_saved(b"".join(fields), tmp_path)).values()
    assert _costs(totals) == {
        "f": (305, 305),
        "inner": (0, 305),
        "outer": (0, 305),
        "main": (1, 306),
    }


@pytest.mark.parametrize(
    ("sample_types", "by_period", "expected"),
    [
        (["wall/milliseconds"], False, {"wall": (300_000_000, "ns")}),
        (["cpu/microseconds"], False, {"cpu-clock": (300_000, "ns")}),
        (["samples/count"], False, {"cpu-clock": (300, "samples")}),
        (["samples/count"], True, {"cpu-clock": (2_100_000, "ns")}),
        (["throws/count"], True, {"throws": (300, "events")}),
        (["a/watts", "a/volts"], False, {"a#1": (300, "volts"), "a": (300, "watts")}),
    ],
)
def test_names_and_units_of_sample_types(sample_types, by_period, expected, tmp_path):
    made = _small(*sample_types)
    made.fields += field(11, made.value_type("cpu/microseconds")), field(12, 7)
    found = _totals(_saved(made, tmp_path), by_period)
    assert {event: (t.paths.total(), t.unit) for event, t in found.items()} == expected


def test_a_profile_with_no_samples_and_one_with_a_mangled_name(tmp_path):
    made = Pprof("samples/count")
    assert unspool("report", _saved(made, tmp_path)).out.startswith("samples: 0 samples\n")
    made.sample([made.location("_ZN3app5parseEv")], 1)
    assert _folded(_saved(made, tmp_path)).startswith("app::parse")


def test_addresses_are_named_by_the_binary_with_their_build_id(tmp_path):
    program, base = demo_program(), 0x7000_0000
    address = program["main"] + 4
    start, size, offset, _ = next(each for each in program.mappings() if each[-1])
    made = Pprof("samples/count")
    for count, build_id in enumerate((program.build_id.hex(), "ab" * 20), 1):
        mapping = made.mapping(base, base + size, offset, program.path, build_id)
        made.sample([made.location(mapping=mapping, address=base + address - start)], count)
    file, unnamed = _saved(made, tmp_path), f"sensors+{address - start + offset:#x}"
    out, err = unspool("report", file, "--format", "folded", "--sysroot", program.sysroot)
    assert re.fullmatch(rf"main(;\w+)* 1\n{re.escape(unnamed)} 2\n", out)
    assert "no names for addresses in /bin/sensors" in err


@pytest.mark.parametrize("text", [b"\nmain;a 1\n", b"2d;a 1\n", b"HP;a 1\n", b"*p;a\1 1\n"])
def test_folded_stacks_that_begin_like_a_field_are_still_text(text, tmp_path):
    for data in text, gzip.compress(text):
        assert list(_totals(_saved(data, tmp_path))) == ["folded"]


def test_stack_names_the_command_that_reads_it(tmp_path):
    assert "`unspool report`" in refusal("stack", _saved(gzip.compress(bytes(_small())), tmp_path))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    plain = bytes(_small())
    for whole in plain, gzip.compress(plain):
        for size in range(len(whole)):
            with pytest.raises(UnspoolError, match=r"/input: .*; "):
                _totals(_saved(whole[:size], tmp_path))


def _sample(ids, values=b"\1"):
    return field(2, field(1, ids) + field(2, values))


_LEAF = varint(202)  # the first location of `_small`
_LONG_NAME = field(6, b"n" * 60_000) + field(5, numbers(1, 5)) + field(4, b"\x08\1\x22\2\x08\1")
REFUSED = {
    "runs past the end": lambda: b"\x12" + varint(1 << 62),
    "too long": lambda: _sample(b"\xff" * 11 + b"\1"),
    "wrong type": lambda: field(4, 7),
    "no location 9": lambda: _sample(b"\x09"),
    "no function 9": lambda: field(4, field(1, 1) + field(4, numbers(9))),
    "no string 4000000000": lambda: field(5, numbers(1, 4_000_000_000)),
    "two locations have the id 202": lambda: field(4, numbers(202)),
    "one value for each": lambda: _sample(_LEAF, b"\1\1"),
    "65,536 frames in one sample": lambda: _sample(_LEAF * 5_000_000),
    "characters in the names of one sample": lambda: _LONG_NAME + _sample(b"\1" * 60_000),
    "the total of one sample type": lambda: _sample(_LEAF, varint(2**63 - 1)) * 3,
    "16,384 events": lambda: field(1, b"") * 20_000,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_damage_and_excess_get_one_line(cause, tmp_path):
    file = _saved(bytes(_small()) + REFUSED[cause](), tmp_path)
    line = refusal("report", file)
    assert line.startswith(f"unspool: {file}: ") and cause in line


def test_a_gzip_bomb_is_refused_under_a_cap_on_memory(tmp_path):
    data = gzip.compress(bytes(_small())) + gzip.compress(bytes(1 << 20)) * 4096
    assert "268,435,456 bytes" in capped("report", _saved(data, tmp_path)).stderr


@pytest.mark.parametrize("name", ["FIELDS", "ENTRIES", "VALUES", "FRAMES", "TEXT"])
def test_limits_that_take_seconds_to_reach_are_lowered(name, monkeypatch, tmp_path):
    limit = getattr(limits, f"PPROF_{name}")
    monkeypatch.setattr(limits, f"PPROF_{name}", limit._replace(most=1500))
    file = _saved(bytes(_small()) + _LONG_NAME + _sample(b"\1") * 2000, tmp_path)
    result = CliRunner().invoke(main, ["report", str(file)], catch_exceptions=False)
    assert result.exit_code == 1 and f"limit of 1,500 {limit.what}; " in result.stderr
