"""Profiles in the library: the command's figures and bytes, as values."""

import gc
import pickle
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import unspool
from tests.support import DEMO, output, script
from tests.support import unspool as command

RECORDING, _, SYSROOT = DEMO
_OUTPUTS = "a.txt", "a.folded", "a.html", "a.svg", "a.pb.gz", "a.json", "a.callgrind", "a.data"


@pytest.fixture(scope="module")
def session() -> unspool.Session:
    return unspool.Session(sysroot=SYSROOT)


@pytest.fixture(scope="module")
def profile(session: unspool.Session) -> unspool.Profile:
    return session.profile(RECORDING)


def _stacks(profile: unspool.Profile) -> Counter[str]:
    return Counter({row.stack: row.cost for row in profile.stacks()})


def _files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_rows_count_the_samples(profile):
    samples = [sample.functions for sample in script(*DEMO)]
    rows = profile.functions()
    assert +Counter({r.function: r.self_cost for r in rows}) == Counter(s[0] for s in samples)
    assert {r.function: r.total_cost for r in rows} == Counter(f for s in samples for f in set(s))
    assert _stacks(profile) == Counter(";".join(reversed(sample)) for sample in samples)
    assert sum(row.self_share for row in rows) == pytest.approx(1)
    assert profile.events == ("instructions",) and profile.errors == ()


def test_rows_make_a_data_frame(profile):
    pandas = pytest.importorskip("pandas")
    functions, stacks = pandas.DataFrame(profile.functions()), pandas.DataFrame(profile.stacks())
    assert functions.self_cost.sum() == stacks.groupby("comm").cost.sum()["sensors"] == 932
    changes = pandas.DataFrame(unspool.compare(profile, profile).functions())
    assert set(changes.verdict) == {"same"} and set(changes.function) < set(functions.function)


def test_the_summary_has_the_commands_diagnosis(tmp_path):
    summary = unspool.Session(sysroot=tmp_path).profile(RECORDING).summary
    said = command("report", RECORDING, "--sysroot", tmp_path).err
    assert list(summary) == said.splitlines() and "/bin/sensors" in summary[-1]


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        ({}, []),
        (
            {"weight": "period", "focus": ["merge", "decode"], "hide": "main"},
            ["--weight=period", "--focus=merge", "--focus=decode", "--hide=main"],
        ),
    ],
)
def test_every_format_has_the_commands_bytes(keywords, options, session, tmp_path):
    profile = pickle.loads(pickle.dumps(session.profile(RECORDING, **keywords)))
    (ours := tmp_path / "ours").mkdir()
    (theirs := tmp_path / "theirs").mkdir()
    for name in _OUTPUTS:
        profile.write(ours / name)
        command("report", *DEMO, *options, "-o", theirs / name)
    profile.write(ours, "gmon")
    command("report", *DEMO, *options, "-o", theirs, "--format=gmon")
    assert _files(ours) == _files(theirs) and len(_files(ours)) == len(_OUTPUTS) + 3


def test_filtering_again_is_like_filtering_at_once(session, profile):
    times = [sample["time_ns"] for sample in script(*DEMO)]
    span = f"{(times[300] - times[0]) / 1e9:.9f}-"
    twice = profile.filter(focus="merge").filter(time=span, fold_recursion=True)
    once = session.profile(RECORDING, focus="merge", time=span, fold_recursion=True)
    assert twice.stacks() == once.stacks() and 0 < _stacks(twice).total() < 309
    assert _stacks(profile).total() == 932 and "kept 309 of 932" in twice.summary[1]
    with pytest.raises(unspool.UnspoolError, match="did you mean merge"):
        profile.filter(focus="merg")


def test_wrong_arguments_say_what_is_right(session, profile, tmp_path):
    for wrong, advice in [
        (lambda: profile.filter(fokus="main"), "they are pid, tid"),
        (lambda: profile.filter(pid="412"), "one int or several"),
        (lambda: profile.filter(time="3-1"), "end after it starts"),
        (lambda: profile.write(tmp_path / "a.png"), "end the name in .txt"),
        (lambda: profile.write(tmp_path / "a", "png"), "give one of top"),
        (lambda: session.profile(RECORDING, weight="time"), "'samples' or 'period'"),
        (lambda: unspool.compare(RECORDING, RECORDING), "two Profiles"),
    ]:
        with pytest.raises((TypeError, ValueError), match=advice):
            wrong()


def test_a_profile_outlives_its_files_but_for_the_formats_that_need_them(profile, tmp_path):
    copy, root = Path(shutil.copy(RECORDING, tmp_path)), shutil.copytree(SYSROOT, tmp_path / "root")
    read = unspool.Session(sysroot=root).profile(copy)
    with pytest.raises(unspool.UnspoolError, match="the recording itself"):
        read.write(copy)
    with pytest.raises(unspool.UnspoolError, match="only once"):
        read.filter(hide="main").filter(hide="merge").write(tmp_path / "a.data")
    pickled = pickle.dumps(read)
    copy.unlink()
    shutil.rmtree(root)
    assert pickle.loads(pickled).functions() == profile.functions()
    with pytest.raises(unspool.UnspoolError, match="it has changed"):
        read.write(tmp_path / "a.data")


def test_a_sum_is_the_commands_whoever_reads_it(session, profile, tmp_path):
    paths = RECORDING, tmp_path / "lost.data", RECORDING
    said = command("report", *paths, *DEMO[1:], "-o", tmp_path / "theirs.html", status=1).err
    with ThreadPoolExecutor(2) as threads:
        for workers in {}, {"jobs": 2}, {"executor": threads}:
            total = pickle.loads(pickle.dumps(session.profile(*paths, **workers)))
            total.write(tmp_path / "ours.html")
            assert len(set(_files(tmp_path).values())) == 1
            assert [f"unspool: {total.errors[0]}", *total.summary] == said.splitlines()
    part = _stacks(profile.filter(focus="merge"))
    assert _stacks(total.filter(focus="merge")) == part + part
    with pytest.raises(unspool.UnspoolError, match="not a sum"):
        total.write(tmp_path / "a.data")
    with pytest.raises(unspool.UnspoolError, match="No such file"):
        session.profile(paths[1], paths[1])


def test_a_sum_does_not_grow_with_the_number_of_recordings(session):
    few, many = (session.profile(*[RECORDING] * count)._contents.kept for count in (2, 12))
    assert len(pickle.dumps(many)) < len(pickle.dumps(few)) + 100


def test_a_comparison_is_that_of_diff(session, tmp_path):
    before, after = tmp_path / "before", tmp_path / "after"
    before.write_text("main;parse 3000\nmain;eval 6000\nmain;log 1000\n")
    after.write_text("main;parse 8000\nmain;eval 12000\n")
    found = pickle.loads(pickle.dumps(unspool.compare(*map(session.profile, (before, after)))))
    verdicts = {row.function: row.verdict for row in found.functions()}
    assert verdicts == {"parse": "grew", "log": "shrank", "eval": "same", "main": "same"}
    (parse,) = found.regressions(33)
    assert (parse.self_before, parse.self_after, found.regressions(34)) == (0.3, 0.4, [])
    for name in "a.txt", "a.svg":
        command("diff", before, after, "-o", tmp_path / name)
        found.write(tmp_path / f"ours-{name}")
        assert (tmp_path / f"ours-{name}").read_bytes() == (tmp_path / name).read_bytes()


def test_the_library_prints_nothing_and_leaves_its_host_alone(session, tmp_path, capfd):
    session.profile(RECORDING).write(tmp_path, "gmon")
    assert capfd.readouterr() == ("", "") and gc.isenabled()
    program = (
        "import sys, unspool; unspool.Session().profile(sys.argv[1]).functions(); unspool.compare;"
        "print(*{'click', 'pandas', 'unspool.cli'} & set(sys.modules))"
    )
    assert output(sys.executable, "-c", program, RECORDING).strip() == ""
