"""Imports are most of a short run, so a run makes only those that it needs."""

import os
import subprocess
import sys
from pathlib import Path

_DEMO = Path(__file__).resolve().parents[1] / "demo"


def _imported(cache, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "unspool", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_version_needs_no_command(tmp_path):
    assert not {"click", "unspool.cli"} & _imported(tmp_path, "--version")


def test_a_warm_report_does_without_the_analysis(tmp_path):
    report = "report", _DEMO / "perf.data", "--sysroot", _DEMO / "sysroot"
    cold, warm = _imported(tmp_path, *report), _imported(tmp_path, *report)
    assert {"unspool.analysis.analysis", "unspool.symbolize.names"} <= cold - warm
