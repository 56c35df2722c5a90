"""The kernel's call chains, without the entries that are only a stale link register."""

import pytest

from benchmarks import referee
from tests.support.executed import assert_exact, stepped, unwind


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ("ppc32", "-O2"),
        ("ppc64", "-O2"),
        ("ppc64le", "-O2"),
        ("riscv64", "-O2 -fno-omit-frame-pointer"),
    ],
)
@pytest.mark.pitfall("stale link register")
def test_stale_entries_are_dropped(row: str, flags: str) -> None:
    """A caller that the kernel has left out cannot be brought back."""
    cases = [stepped("chain.c", row, flags)]
    raw = {
        failure.sample.number: [frame.address for frame in failure.answer]
        for failure in referee.score_raw_chains(cases).failures
    }
    repaired = 0
    for each in unwind(cases, "bare", chains=True):
        true, chain = each.sample.truth.frames, raw.get(each.sample.number)
        if chain is None:
            assert_exact([each])
        elif true[-1] in chain:
            kept = [address for address in true if address in chain]
            frames = [frame for frame in each.stack["frames"] if frame["kind"] == "call"]
            assert [int(frame["address"], 16) for frame in frames[: len(kept)]] == kept
            repaired += kept != chain[: len(kept)]
    assert repaired > 10
