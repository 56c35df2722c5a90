"""What causes, locks and Python frames add to a core's time: python -m benchmarks.explaining."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.cores import allow_cores
from benchmarks.measuring import compile_bytecode, measure
from benchmarks.referee.recording.recipes import PROGRAMS

MOST = 0.10  # the target
_SOURCES = Path(__file__).resolve().parents[1] / "tests/programs"
_ARM, _ARM_ROOT = "arm-linux-gnueabihf-g++", "/usr/arm-linux-gnueabihf"
_WAYS = "null_read", "assertion", "throws_derived", "recursion"
_POOL = """
import os, threading, time
def waits(depth): return waits(depth - 1) if depth else time.sleep(60)
for n in range({threads} - 1): threading.Thread(target=waits, args=[n % 10], daemon=True).start()
time.sleep(0.3)
os.abort()
"""
_OVERFLOW = """
import sys
sys.setrecursionlimit(10**6)
def again(_): return list(map(again, [0]))
again(0)
"""
# The peer is the same command with a stand-in for the whole package, which is then not imported.
_RUN = "from unspool.__main__ import run; run()"
_WITHOUT = """
import sys, types
stand_in = sys.modules["unspool.diagnosis.threads"] = types.ModuleType("threads")
stand_in.explained = lambda space, count=None: space.stacks(count)
"""


def _core(folder: Path, name: str, *command: object) -> Path:
    options = {"cwd": folder, "stdin": subprocess.DEVNULL, "capture_output": True}
    subprocess.run(list(map(str, command)), preexec_fn=allow_cores, **options)
    if not (written := [*folder.glob("qemu_*.core"), *folder.glob("core*")]):
        sys.exit("the kernel has left no core here; set kernel.core_pattern to `core`")
    for other in written[1:]:
        other.unlink()
    return written[0].rename(folder / f"{name}.dump")


def _built(folder: Path, name: str, compiler: str, source: str, *flags: str) -> Path:
    options = "-O2", "-g", "-w", "-fstack-protector-explicit", f"-I{PROGRAMS}", *flags
    subprocess.run([compiler, *options, _SOURCES / source, "-o", folder / name], check=True)
    return folder / name


def _cases(folder: Path) -> dict[str, list[object]]:
    """The arguments of `unspool stack`, by a name."""
    native, arm = (
        _built(folder, "native", "g++", "deaths.cpp"),
        _built(folder, "arm", _ARM, "deaths.cpp"),
    )
    bare = _built(folder, "bare", "g++", "deaths.cpp", "-static", "-s")
    cases: dict[str, list[object]] = {}
    for way in _WAYS:
        cases[way] = [_core(folder, way, native, way)]
        cases[f"{way}, static and stripped"] = [_core(folder, f"{way}-bare", bare, way)]
        core = _core(folder, f"{way}-arm", "qemu-arm", "-L", _ARM_ROOT, arm, way)
        cases[f"{way}, qemu-arm"] = [core, "--sysroot", _ARM_ROOT, "--exe", arm]
    cases["a deadlock"] = [_core(folder, "locks", _built(folder, "locks", "gcc", "locks.c"), 3)]
    scripts = {f"Python, {n} threads": _POOL.format(threads=n) for n in (2, 10, 200)}
    for n, (name, script) in enumerate({**scripts, "Python, an overflow": _OVERFLOW}.items()):
        cases[name] = [_core(folder, f"python{n}", sys.executable, "-c", script)]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explaining", description=__doc__)
    parser.add_argument("--runs", type=int, default=41, help="pairs of them; the median counts")
    runs = parser.parse_args().runs
    if lacking := [tool for tool in ("g++", _ARM, "qemu-arm") if not shutil.which(tool)]:
        sys.exit(f"install {' '.join(lacking)}")
    compile_bytecode()
    print(f"{'':40} {'without':>8}  added (at most {MOST:.0%})")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, arguments in _cases(folder).items():
            commands = [
                [sys.executable, "-c", script, "stack", *map(str, arguments)]
                for script in (_WITHOUT + _RUN, _RUN)
            ]
            rounds = [
                [measure(command, folder / "cache").seconds for command in commands]
                for _ in range(runs + 1)  # the first warms the cache
            ]
            # A machine's speed drifts by more than is added, so each run is set against its peer's.
            ratio = median(whole / without for without, whole in rounds[1:])
            peer = median(without for without, _ in rounds[1:])
            print(f"{case:40} {1000 * peer:6.0f}ms {ratio - 1:6.1%}", flush=True)


if __name__ == "__main__":
    main()
