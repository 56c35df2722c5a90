"""The agent, and ways to reach this machine as if it were a board."""

import contextlib
import os
import re
import shlex
import uuid
from pathlib import Path

import pytest

from .command import unspool
from .programs import build
from .running import SOURCES
from .tools import require


def agent(row: str, folder: Path, *options: object) -> Path:
    unspool("agent", "--arch", row, "-o", folder / f"agent-{row}", *options)
    return folder / f"agent-{row}"


def without_perf(row: str, folder: Path, flags: str = "") -> Path:
    """What to put before a command."""
    source = (SOURCES / "without_perf.c").read_text()
    return build(row, folder, source, f"-O2 {flags}", name="without_perf.c").file


def via_script(text: str) -> str:
    """For --via: a script that runs first, and has the command line in $1."""
    return shlex.join(["sh", "-c", text, "script"])


def with_own_mounts(setup: str) -> str:
    """For --via: a board whose files are not all ours, after `setup` has mounted them."""
    require("unshare")
    if os.geteuid():
        pytest.skip("needs root, to mount")
    return "unshare --mount " + via_script(f'{setup} && exec sh -c "$1"')


class Marked:
    """The processes that a connection starts, known by a variable in their environment."""

    def __init__(self) -> None:
        self._mark = f"BOARD={uuid.uuid4().hex}"

    def via(self, command: str = "sh -c") -> str:
        return f"env {self._mark} {command}"

    def processes(self) -> dict[int, str]:
        """Their names, by pid."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found


def counts(summary: str) -> tuple[int, int]:
    """How many samples there are, and how many of them are whole."""
    found = re.search(r"([\d,]+) samples, ([\d,]+) with a whole stack", summary)
    assert found, summary
    samples, whole = (int(number.replace(",", "")) for number in found.groups())
    return samples, whole
