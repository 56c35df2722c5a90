"""The accuracy gate: every stack is the one that ran, but for the misses that are known by name."""

import os
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.recording.recipes import SUITES
from benchmarks.referee.scoring import damaged
from tests.accuracy import misses, sample, scoring
from tests.support import LIBC_ROWS, ROWS, require, require_row
from tests.support.executed import stepped

# Read before the fixtures remove them: apt may need them to fetch the libraries of `others`.
_PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


def listed(some: misses.Misses) -> str:
    return "\n".join(f"{stacks:5} {miss}" for miss, stacks in some.most_common(20))


def assert_only_known_misses(suite: str, row: str) -> None:
    """A mended miss must leave the list, or it could come back unnoticed."""
    tallies = scoring.of_row(suite, row)
    assert [tally.level for tally in tallies if tally.counts["samples"] > 1000] == [*referee.LEVELS]
    found, known = misses.found_in(tallies), misses.known(suite, row)
    if new := found - known:
        examples = [referee.as_text(tally, 2) for tally in tallies]
        pytest.fail("\n".join(["New misses:", listed(new), *examples]), pytrace=False)
    if mended := known - found:
        advice = f"run python -m tests.accuracy misses {suite} --arch {row}"
        pytest.fail(f"These misses are gone; {advice}\n{listed(mended)}", pytrace=False)


def assert_honest_when_damaged(cases: list[referee.Case], damages: list[str], count: int) -> None:
    tallies = scoring.when_damaged(cases, damages, count)
    assert len(tallies) == 2 * len(damages)
    for tally in tallies:
        report = f"{damaged.HEADING}\n{damaged.as_text(tally, 4)}"
        assert tally.counts["samples"] > 50, report
        assert tally.share("falsely_whole") <= 0.005, report
        assert tally.share("invented") <= 0.05, report
        # Where frames keep no records, nothing tells which of a missing library's are live.
        kept = "program_recovered" if tally.damage == "missing" else "recovered"
        assert tally.share(kept) >= 0.9, report


@pytest.mark.parametrize("row", ROWS)
def test_the_fixed_sample(row: str) -> None:
    assert_only_known_misses("sample", row)


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(3)
def test_through_the_c_library_the_lazy_binder_and_a_signal(row: str) -> None:
    """The fixed sample holds no library, so this program is stepped on this machine."""
    case = stepped("tour.c", row, lazy=True)
    assert any(record.truth.trampolines for record in case.records)
    for tally in scoring.at_every_level([case]):
        assert tally.counts["samples"] > 100
        assert not misses.found_in([tally]), referee.as_text(tally, 5)


@pytest.mark.parametrize("row", ROWS)
def test_the_fixed_sample_smashed(row: str, tmp_path: Path) -> None:
    assert_honest_when_damaged(sample.cases(row, tmp_path), ["smashed", "overrun"], 600)


@pytest.mark.parametrize("row", LIBC_ROWS)
@pytest.mark.rows_take_turns(3)
def test_without_the_c_library(row: str) -> None:
    assert_honest_when_damaged([stepped("tour.c", row, lazy=True)], ["missing"], 2000)


@pytest.mark.test_all
@pytest.mark.parametrize("row", ROWS)
def test_the_core_suite_damaged(row: str) -> None:
    require_row(row, clang=True, cxx=True)
    damages = ["smashed", "overrun", *["missing"] * (row in LIBC_ROWS)]
    assert_honest_when_damaged(referee.suite_cases("core", row), damages, 1500)


@pytest.mark.test_all
@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("suite", SUITES)
def test_a_whole_suite(suite: str, row: str, monkeypatch: pytest.MonkeyPatch) -> None:
    require_row(row, clang=True, cxx=True)
    if suite == "others":
        require("clang-19", "dpkg-source", "m4")
        for name, value in _PROXIES.items():
            monkeypatch.setenv(name, value)
    assert_only_known_misses(suite, row)
