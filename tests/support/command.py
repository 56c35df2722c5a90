"""Running unspool as a user does."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import forking

UNSPOOL = (sys.executable, "-m", "unspool")
_DEMO = Path(__file__).resolve().parents[2] / "demo"
DEMO = (_DEMO / "perf.data", "--sysroot", _DEMO / "sysroot")  # as arguments


class Result(NamedTuple):
    out: str
    err: str


class Stack(dict[str, Any]):
    """A line of `script --json`."""

    def column(self, key: str) -> list[Any]:
        """One field of each frame, innermost first."""
        return [frame[key] for frame in self["frames"]]

    @property
    def functions(self) -> list[str | None]:
        return self.column("function")

    @property
    def addresses(self) -> list[int]:
        return [int(address, 16) for address in self.column("address")]


def completed(
    arguments: Sequence[object], stdin: bytes = b"", timeout: float = 120
) -> subprocess.CompletedProcess[bytes]:
    words = list(map(str, arguments))
    if forking.can_run(words):
        return forking.run(words, stdin, timeout)
    return subprocess.run([*UNSPOOL, *words], input=stdin, capture_output=True, timeout=timeout)


def unspool(*arguments: object, status: int = 0, stdin: bytes = b"") -> Result:
    done = completed(arguments, stdin)
    result = Result(done.stdout.decode(), done.stderr.decode())
    assert done.returncode == status and "Traceback" not in result.err, result.err
    return result


def script(*arguments: object, stdin: bytes = b"") -> list[Stack]:
    lines = unspool("script", "--json", *arguments, stdin=stdin).out.splitlines()
    return [Stack(json.loads(line)) for line in lines]


def refusal(*arguments: object) -> str:
    """The one line with which the command must give up."""
    out, err = unspool(*arguments, status=1)
    assert (out, err.count("\n")) == ("", 1) and err.startswith("unspool: "), err
    return err
