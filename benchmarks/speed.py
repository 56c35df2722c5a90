"""Times unspool against perf on a recording of CPython: python -m benchmarks.speed."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import unspool

FREQUENCY = 8000
MOST_TIME, MOST_MEGABYTES = 1 / 3, 300  # the targets; the first is a share of perf's time

WORKLOAD = """
import ast, collections, difflib, inspect, json, pickle, re, sys, time, zlib

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

text = inspect.getsource(difflib)
while time.process_time() < float(sys.argv[1]):
    compile(ast.parse(text), "difflib", "exec")
    counts = collections.Counter(re.findall(r"\\w+", text))
    rows = json.loads(json.dumps(sorted(counts.items(), key=lambda row: row[::-1]), indent=1))
    pickle.loads(zlib.decompress(zlib.compress(pickle.dumps(rows))))
    difflib.SequenceMatcher(None, text[:3000], text[500:3500]).ratio()
    fibonacci(24)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def record(path: Path, samples: int) -> None:
    options = f"-e cpu-clock -F {FREQUENCY} --call-graph dwarf --mmap-pages 1024 --no-buildid-cache"
    workload = [sys.executable, "-c", WORKLOAD, str(samples / FREQUENCY)]
    subprocess.run(["perf", "record", *options.split(), "-o", path, "--", *workload], check=True)


def measure(command: list[str], cache: Path) -> Cost:
    """The wall time and peak resident memory of a whole process."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "DEBUGINFOD_URLS": ""}
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def compare(recording: Path, folder: Path, runs: int) -> dict[str, Cost]:
    """The fastest of several runs, taken in turn so that other load falls on all alike."""
    perf = ["perf", "script", "--no-inline", "-i", str(recording)]
    report = [sys.executable, "-m", "unspool", "report", "--format", "folded", str(recording)]
    commands = {
        "perf script --no-inline": perf,
        "unspool, empty cache": report,
        "unspool, warm cache": report,
    }
    rounds = [
        {name: measure(command, folder / f"cache-{run}") for name, command in commands.items()}
        for run in range(runs)
    ]
    return {name: min(costs[name] for costs in rounds) for name in commands}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "--recording", type=Path, metavar="FILE", help="keep it here, or use the one that is here"
    )
    parser.add_argument("--samples", type=int, default=100_000, help="about how many to record")
    parser.add_argument("--runs", type=int, default=3, help="of each command; the fastest counts")
    options = parser.parse_args()
    compileall.compile_dir(Path(unspool.__file__).parent, quiet=1)  # as installing it would
    with tempfile.TemporaryDirectory() as folder:
        recording = options.recording or Path(folder, "perf.data")
        if not recording.exists():
            record(recording, options.samples)
        costs = compare(recording, Path(folder), options.runs)
    perf, *_ = costs.values()
    print(f"{'':24} {'seconds':>8} {'of perf':>8} {'peak MB':>8}")
    for name, (seconds, megabytes) in costs.items():
        print(f"{name:24} {seconds:8.2f} {seconds / perf.seconds:8.2f} {megabytes:8.0f}")
    print(f"{'target, at most':24} {'':8} {MOST_TIME:8.2f} {MOST_MEGABYTES:8}")


if __name__ == "__main__":
    main()
