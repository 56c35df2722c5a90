"""Each fuzz target, on seeded damage to its seeds: results or one error, and nothing else."""

import logging
import os
import random
from pathlib import Path

import pytest

from fuzz.targets import NAMES, target
from tests.support.damage import damaged_copy
from unspool.errors import UnspoolError

_TRIALS = {"board": 150, "cache": 20, "causes": 120, "code": 60, "gdb": 120}
_CAN_REFUSE = "board", "core", "gdb", "minidump", "packed", "perf", "pprof", "sysprof"


@pytest.mark.usefixtures("no_hang")
@pytest.mark.parametrize("name", NAMES)
def test_damaged_seeds(
    name: str,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    caplog: pytest.LogCaptureFixture,
    pytestconfig: pytest.Config,
) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    caplog.set_level(logging.ERROR)
    run, seeds = target(name).run, list(target(name).seeds(tmp_path))
    for seed in seeds:
        run(seed, tmp_path)
    trials, refused = _TRIALS.get(name, 300), 0
    if not pytestconfig.option.test_all:
        trials //= 3
    for trial in range(trials):
        seed = seeds[trial % len(seeds)]
        spans = [range(len(seed)), range(len(seed))[:400]]
        try:
            run(damaged_copy(seed, random.Random(trial), spans), tmp_path)
        except UnspoolError:
            refused += 1
    assert refused < trials and bool(refused) == (name in _CAN_REFUSE)
