"""Times the exports against folded stacks: python -m benchmarks.exports RECORDING."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import measure

_NAMES = ("out.folded", "out.html", "out.pb.gz", "out.json", "out.json.gz", "out.callgrind")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument("recording", help="such as the one that benchmarks.speed keeps")
    parser.add_argument("--runs", type=int, default=3, help="of each command; the fastest counts")
    options = parser.parse_args()
    report = [sys.executable, "-m", "unspool", "report", options.recording, "-o"]
    with tempfile.TemporaryDirectory() as folder:
        files, cache = [Path(folder, name) for name in _NAMES], Path(folder, "cache")
        measure([*report, str(files[0])], cache)  # fills the cache
        rounds = [
            {file: measure([*report, str(file)], cache) for file in files}
            for _ in range(options.runs)
        ]
        best = {file: min(costs[file] for costs in rounds) for file in files}
        print(f"{'':14} {'seconds':>8} {'of folded':>10} {'peak MB':>8} {'file MB':>8}")
        for file, (seconds, megabytes) in best.items():
            share, size = seconds / best[files[0]].seconds, file.stat().st_size / 1e6
            print(f"{file.name:14} {seconds:8.2f} {share:10.2f} {megabytes:8.0f} {size:8.1f}")


if __name__ == "__main__":
    main()
