"""`stack --group --json` folds the stack of an overflow."""

import json
import random
from itertools import pairwise

import pytest

from tests.support import faults, unspool
from unspool.profile.recursion import repeats


@pytest.mark.parametrize("mode", ["overflow", "abort"])
def test_a_group_has_the_frames_that_it_does_not_say_are_left_out(mode, tmp_path):
    core = faults.kernel_core(faults.native(tmp_path), mode, tmp_path / "core").core
    text = unspool("stack", "--group", "--json", core).out
    group, (thread,) = json.loads(text), faults.stack(core)
    gaps = [range(gap["from"], gap["from"] + gap["count"]) for gap in group["left_out"]]
    kept = [f for n, f in enumerate(thread["frames"]) if not any(n in gap for gap in gaps)]
    assert len(text) < 30_000 and bool(gaps) == (mode == "overflow")
    assert (group["frames"], group["depth"]) == (kept, len(thread["frames"]))
    assert "main" in [frame["function"] for frame in kept]


def test_a_recursion_with_no_cycle_folds_to_calls_that_were_made():
    items = ["fault", *random.Random(1).choices("abcdefgh", k=5000), "main"]
    left_out = {n for gap in repeats(items, 0) for n in gap}
    kept = [item for n, item in enumerate(items) if n not in left_out]
    assert len(kept) == len(set(kept)) and (kept[0], kept[-1]) == ("fault", "main")
    assert set(pairwise(kept)) <= set(pairwise(items))
