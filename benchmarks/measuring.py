"""The cost of whole processes."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import unspool


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def compile_bytecode() -> None:
    """As installing the package would."""
    compileall.compile_dir(Path(unspool.__file__).parent, quiet=1)


def measure(command: Sequence[str | Path], cache: Path) -> Cost:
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
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read().decode()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)
