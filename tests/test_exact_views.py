"""Tables, filters and `diff` on exact profiles, which have call counts and no noise."""

import pytest

from tests.support import unspool
from unspool.frames import Frame, Kind, Method
from unspool.outputs.callgrind import callgrind_lines
from unspool.profile.summed import Sums
from unspool.profile.weights import weights_by_event

# A path's own instructions, and its calls. `f/g` is f with g inlined.
TRACE = {
    "main": (100, 1),
    "main parse/peek": (300, 10),
    "main parse alloc": (200, 20),
    "main eval": (350, 5),
    "main eval alloc": (50, 7),
}


def _written(path, trace):
    def step(word):
        real, *inlined = word.split("/")
        frames = [Frame(0, Kind.INLINE, Method.CODE, name) for name in inlined]
        return sums.step[(*frames, Frame(0, Kind.CALL, Method.CODE, real))]

    sums = Sums()
    for stack, (instructions, calls) in trace.items():
        steps = [step(word) for word in reversed(stack.split())]
        sums.add(steps, "instructions", instructions)
        sums.add(steps, "calls", calls)
    profile = sums.profile("trace", exact=True)
    path.write_text("".join(callgrind_lines(profile, weights_by_event(profile, False))))
    return path


@pytest.fixture
def trace(tmp_path):
    return _written(tmp_path / "before", TRACE)


def _rows(*arguments, status=0):
    return [" ".join(line.split()) for line in unspool(*arguments, status=status).out.splitlines()]


def test_the_table(trace):
    assert _rows("report", trace)[1:] == [
        "self total instructions calls module function",
        "35.00% 40.00% 350 5 eval",
        "30.00% 30.00% 300 0 peek",
        "25.00% 25.00% 250 27 alloc",
        "10.00% 100.00% 100 1 main",
        "0.00% 50.00% 0 10 parse",
    ]


def test_the_tree_and_the_callers(trace):
    assert "20.00% 20.00% 200 20 │ └─ alloc" in _rows("report", trace, "--tree")
    rows = _rows("report", trace, "--callers=alloc")
    assert rows[1].endswith("27 calls")
    assert rows[4:6] == ["20.00% 80.00% 200 20 parse", "5.00% 20.00% 50 7 eval"]


def test_a_caller_gets_a_hidden_functions_instructions_but_not_its_calls(trace):
    rows = _rows("report", trace, "--hide=alloc", "--event=instructions", "--no-inline")
    assert rows[2:4] == ["50.00% 50.00% 500 10 parse", "40.00% 40.00% 400 5 eval"]


def test_diff_shows_every_change_as_it_is(trace, tmp_path):
    after = _written(tmp_path / "after", TRACE | {"main eval": (385, 6)})
    rows = _rows("diff", trace, after, "--fail-over=9.9", status=3)
    assert rows[1].endswith("1,035 instructions (+3.5%)")
    assert rows[3:] == [
        "350 385 +10.0% 400 435 +8.7% 5 6 +20.0% grew eval",
        "100 100 = 1,000 1,035 +3.5% 1 1 = grew main",
        "2 grew and 0 shrank",
    ]
    unspool("diff", trace, after, "--fail-over=10", "-o", tmp_path / "diff.svg")
    assert "400 before, 435 after" in (tmp_path / "diff.svg").read_text()
    assert _rows("diff", trace, trace, "--fail-over=0")[2:] == ["no change"]
