"""The cost of whole processes."""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import unspool

Command = Sequence[str | Path]
UNSPOOL = Path(sys.executable).with_name("unspool")
_SECONDS_BETWEEN_LOOKS = 0.005


class Cost(NamedTuple):
    seconds: float  # by the wall clock
    megabytes: float  # the peak resident memory of the largest process
    cpu_seconds: float = 0  # of the process and its children


def compile_bytecode() -> None:
    """As installing the package would."""
    compileall.compile_dir(Path(unspool.__file__).parent, quiet=1)


@contextlib.contextmanager
def _running(
    command: Command, cache: Path, output: int | IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the benchmark if the command fails."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "DEBUGINFOD_URLS": ""}
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdout=output, stderr=errors, env=environment) as process:
            yield process
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read().decode()}")


def measure(command: Command, cache: Path) -> Cost:
    began = time.perf_counter()
    with _running(command, cache, subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def family_megabytes(pid: int) -> float:
    """A page that a fork still shares with its parent counts once."""
    try:
        kilobytes = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for each in lists for child in each.read_text().split()]
    except (OSError, IndexError):  # it has ended
        return 0
    return kilobytes * 1024 / 1e6 + sum(map(family_megabytes, children))


def weigh(command: Command, cache: Path, output: IO[bytes]) -> float:
    """The most megabytes that a process and its descendants held at once.

    Looking slows them down, so such a run is not timed.
    """
    peak = 0.0
    with _running(command, cache, output) as process:
        while process.poll() is None:
            peak = max(peak, family_megabytes(process.pid))
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    return peak
