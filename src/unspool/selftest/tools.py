"""Running a compiler or an emulator, and saying in a few words why it failed."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

_TELLING = "error", "cannot", "undefined", "unimplemented"


class ToolFailure(Exception):
    """Its text is a cause. The caller knows what to advise."""


def run_tool(command: Sequence[str | Path], seconds: float) -> subprocess.CompletedProcess[bytes]:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", "it did not finish")
        raise ToolFailure(f"{command[0]} failed ({cause})") from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        telling = [line for line in lines if any(word in line for word in _TELLING)]
        cause = (telling or lines[-1:] or [f"status {done.returncode}"])[0]
        raise ToolFailure(f"{command[0]} failed ({cause})")
    return done
