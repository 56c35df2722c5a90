"""A small fleet's dumps, made once in a run; and a way for a dump to kill whoever opens it."""

import fcntl
import os
import pickle
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import fleet_inputs
from benchmarks.fleet_inputs import Dump

from . import faults
from .command import UNSPOOL
from .sharing import shared_folder
from .tools import require_row

# Python runs this at its start. A file named `poison` kills each process that opens it, and one
# named `once` only the first.
_SITECUSTOMIZE = """
import os, sys

def on_event(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith("once") and not os.path.exists(mark := os.path.dirname(name) + "/.done"):
        os.mkdir(mark)
        os.kill(os.getpid(), 9)
    if name.endswith("poison"):
        os.kill(os.getpid(), 9)

sys.addaudithook(on_event)
"""


class Fleet(NamedTuple):
    folder: Path
    builds: Path
    dumps: list[Dump]

    @property
    def good(self) -> list[Dump]:
        return [dump for dump in self.dumps if dump.bug]

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.folder, "--debug-dir", self.builds


@pytest.fixture(scope="session")
def fleet(tmp_path_factory: pytest.TempPathFactory) -> Fleet:
    """Forty dumps of a build for each of four architectures. One is damaged."""
    faults.require_native()
    for row in fleet_inputs.ROWS:
        require_row(row)
    top = shared_folder(tmp_path_factory, "fleet")
    with (top / "made").open("a+b") as made:
        fcntl.flock(made, fcntl.LOCK_EX)
        if not made.seek(0, os.SEEK_END):
            pickle.dump(fleet_inputs.fleet_in(top, 40, ["-O1"]), made)
        made.seek(0)
        return Fleet(top / "dumps", top / "builds", pickle.load(made))


def deadly(folder: Path) -> dict[str, str]:
    """The variables under which some names kill."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    return {"PYTHONPATH": str(folder)}


def linked(dumps: list[Dump], folder: Path, suffixes: dict[int, str]) -> list[Path]:
    """Links to the dumps, in their order. `suffixes` are by position."""
    folder.mkdir()
    links = [folder / f"{n:03}{suffixes.get(n, '')}" for n in range(len(dumps))]
    for link, dump in zip(links, dumps, strict=True):
        link.symlink_to(dump.path)
    return links


def run(*arguments: object, cwd: Path | None = None, **variables: str):
    """The command as a real process."""
    words = [*UNSPOOL, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 240}
    return subprocess.run(words, env=os.environ | variables, cwd=cwd, **options)
