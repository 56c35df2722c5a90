"""Where pypcode has no wheel, the code is read all the same."""

import json
import sys
from pathlib import Path

import pytest

from benchmarks import referee
from tests.support import Stack, output
from tests.support.executed import Unwound, assert_exact, stepped

_WITHOUT = "import sys; sys.modules['pypcode'] = None; from unspool.cli import main; main()"


@pytest.mark.parametrize(("level", "method"), [("full", "cfi"), ("notables", "code")])
def test_no_method_needs_it(level: str, method: str, tmp_path: Path) -> None:
    case = stepped("chain.c", "x86_64", "-O2 -fno-omit-frame-pointer")
    perf_data, sysroot, samples = referee.write_inputs([case], tmp_path, level)
    lines = output(
        sys.executable, "-c", _WITHOUT, "script", "--json", perf_data, "--sysroot", sysroot
    )
    unwound = map(Unwound, samples, map(Stack, map(json.loads, lines.splitlines())))
    chosen = [each for each in unwound if each.true_functions[0] == "leaf"]
    assert_exact(chosen)
    assert {found for _, stack in chosen for found in stack.column("method")[2:5]} == {method}
