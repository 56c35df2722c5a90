"""Compares each function's total with Go's own profile of the run: python -m benchmarks.go_shares.

It builds with the `go` on the PATH, and fails if a function over 5% is more than 3 points off.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / "tests/programs/go_switches"
_LEAST_SHARE, _TOLERANCE = 5.0, 3.0  # percent, and points
_UNSPOOL = sys.executable, "-m", "unspool"
_PPROF_ROW = re.compile(r"^ *\S+ +\S+% +\S+% +\S+ +(\S+)%  (\S+)", re.M)
# Go's profiler puts these in place of what it cannot walk, as the code of the vDSO.
_STAND_INS = re.compile(r"runtime\._[A-Z]\w*|\[.*\]")
# While one of these is in the vDSO, Go's profiler leaves its frame out and starts at its caller.
_CALL_THE_VDSO = "time.now", "runtime.nanotime1", "runtime.walltime"


def _output(*command: object, cwd: Path | None = None) -> str:
    words = list(map(str, command))
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def pprof_shares(profile: Path) -> dict[str, float]:
    table = _output("go", "tool", "pprof", "-top", "-nodefraction=0", "-nodecount=100000", profile)
    rows = _PPROF_ROW.findall(table)
    return {name: float(share) for share, name in rows if not _STAND_INS.fullmatch(name)}


def unspool_shares(recording: Path) -> dict[str, float]:
    totals, everything = Counter[str](), 0
    for line in _output(*_UNSPOOL, "report", "--format=folded", recording).splitlines():
        path, count = line.rsplit(" ", 1)
        totals.update(dict.fromkeys(path.split(";"), int(count)))
        everything += int(count)
    return {name: 100 * count / everything for name, count in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Go takes 100 samples a second. In 40 s, a share of 50% has a standard error of 0.8 points.
    parser.add_argument("--seconds", type=float, default=40, help="of CPU time")
    parser.add_argument("--ldflags", default="", help="as '-s -w', to strip the program")
    # Go's profiler reads a thread's clock on the scheduler's tick. If other programs compete for
    # the CPUs, it misplaces the time of the collector's threads, which run in short turns.
    parser.add_argument("--procs", type=int, default=1, help="the program's GOMAXPROCS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        program, profile, recording = (Path(name, each) for each in ("app", "app.pprof", "r.data"))
        flags = "-buildvcs=false", f"-ldflags={options.ldflags}"
        _output("go", "build", *flags, "-o", program, cwd=PROGRAM)
        run = "env", f"GOMAXPROCS={options.procs}", program, options.seconds, profile
        _output(*_UNSPOOL, "record", "-o", recording, "--", *run)
        theirs, ours = pprof_shares(profile), unspool_shares(recording)
    # pprof shows no C, and hides wrappers and the runtime's assembly. All else is compared.
    names = [name for name in theirs if max(theirs[name], ours.get(name, 0)) > _LEAST_SHARE]
    names = [name for name in names if name not in _CALL_THE_VDSO]
    differences = {name: ours.get(name, 0) - theirs[name] for name in names}
    print(f"{_output('go', 'version').strip()}\n\n pprof unspool points  function")
    for name in sorted(names, key=lambda name: -theirs[name]):
        print(f"{theirs[name]:5.1f}% {ours.get(name, 0):6.1f}% {differences[name]:+6.1f}  {name}")
    worst = max(map(abs, differences.values()))
    print(f"\n{len(names)} functions over {_LEAST_SHARE:g}%, at most {worst:.1f} points apart")
    sys.exit(worst > _TOLERANCE)


if __name__ == "__main__":
    main()
