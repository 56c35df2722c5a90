"""Each way of installing, with each Python, and used from outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import (
    DEMO,
    Stack,
    build,
    demo_program,
    output,
    require,
    require_row,
    script,
    unspool,
)
from tests.support.browser import Page
from tests.support.tools import PYTHONS, require_python

_CHECKOUT = Path(__file__).resolve().parents[1]
_USERS = dict(os.environ)  # before the fixtures change it
_OURS = "{}.{}".format(*sys.version_info)  # for which all is compiled already
_VERSIONS = [_OURS, *(pytest.param(v, marks=pytest.mark.test_all) for v in PYTHONS if v != _OURS)]
_SOURCE = """
void once(void) {}
void _start(void) { once(), once(), once(); asm("li 0, 1; li 3, 0; sc"); }
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The checkout as it would be committed."""
    require("git")
    folder = tmp_path_factory.mktemp("repository")
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"
    output(*git, "init")
    output(*git, "--work-tree", _CHECKOUT, "add", "--all")
    output(*git, "commit", "--message", "All")
    output(*git, "checkout", ".")
    return folder


def _packaging(*command: object) -> None:
    """With the user's settings for pip, and the caches that the Makefile's own build has filled."""
    require("ccache")
    caches = {
        "PATH": f"/usr/lib/ccache:{_USERS['PATH']}",
        "CCACHE_DIR": _CHECKOUT / "build/ccache",
        "CYTHON_CACHE_DIR": _CHECKOUT / "build/cython-cache",
    }
    done = subprocess.run(command, env=_USERS | caches, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _pip(folder: Path, *arguments: object) -> None:
    _packaging(sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", *arguments)


def _run(folder: Path, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    command = folder / "venv/bin/unspool", *arguments
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def _check_that_it_works(folder: Path, visit: Callable[..., Page]) -> None:
    assert _run(folder, "script", "--json", *DEMO).stdout == unspool("script", "--json", *DEMO).out
    _run(folder, "report", *DEMO, "-o", "profile.html")
    assert "main" in visit(folder / "profile.html").column(0.5)

    program = build("ppc32", folder, _SOURCE, "-O0 -static -nostdlib")
    traced = _run(folder, "trace", "--format=folded", "--event=calls", program.file)
    assert "_start;once 3\n" in traced.stdout and "warning" not in traced.stderr


def _check_without_the_optional_packages(folder: Path) -> None:
    _pip(folder, "uninstall", "--yes", "capstone")
    done = _run(folder, "script", "--json", *DEMO)
    found = [Stack(json.loads(line)).functions for line in done.stdout.splitlines()]
    assert found == [stack.functions for stack in script(*DEMO)]
    assert "=>" in _run(folder, "check", "--at", "main", demo_program().file).stdout


def _check_that_it_is_whole(wheel: Path, repository: Path) -> None:
    """Only what the compiler alone reads may be left out."""
    files = output("git", "ls-files", cwd=repository / "src").split()
    wanted = {name for name in files if not re.search(r"\.pxd$|/trace/\w+\.[ch]$", name)}
    with zipfile.ZipFile(wheel) as held:
        assert wanted - set(held.namelist()) == set()


def _empty_environment(version: str, folder: Path) -> None:
    require_row("ppc32")
    output(require_python(version), "-m", "venv", "--without-pip", folder / "venv")


@pytest.mark.on_turns("odd")
@pytest.mark.parametrize("version", _VERSIONS)
def test_from_a_wheel_of_the_source_archive(
    version: str, repository: Path, tmp_path: Path, visit
) -> None:
    _empty_environment(version, tmp_path)
    _packaging(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, repository)
    _pip(tmp_path, "wheel", "--no-deps", "--wheel-dir", tmp_path, *tmp_path.glob("*.tar.gz"))
    (wheel,) = tmp_path.glob("*.whl")
    _check_that_it_is_whole(wheel, repository)
    _pip(tmp_path, "install", "--no-compile", wheel)
    _check_that_it_works(tmp_path, visit)
    _check_without_the_optional_packages(tmp_path)


@pytest.mark.test_all
@pytest.mark.parametrize("version", PYTHONS)
def test_from_a_git_url(version: str, repository: Path, tmp_path: Path, visit) -> None:
    _empty_environment(version, tmp_path)
    _pip(tmp_path, "install", "--no-compile", f"git+{repository.as_uri()}")
    _check_that_it_works(tmp_path, visit)


@pytest.mark.parametrize("machine", ["armv7l", "ppc", "ppc64le", "riscv64"])
def test_a_board_does_not_need_capstone(machine: str) -> None:
    project = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text())["project"]
    left_out = {
        each.name
        for each in map(Requirement, project["dependencies"])
        if each.marker and not each.marker.evaluate({"platform_machine": machine})
    }
    assert left_out == {"capstone"}
