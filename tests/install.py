"""Installs the Debian packages that the tests lack, where it may: python -m tests.install."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.referee.errors import RefereeError
from tests.support.board import BOARDS
from tests.support.board_images import built
from tests.support.pythons import FOREIGN_PYTHONS
from tests.support.tools import (
    BREAKPAD_PACKAGE,
    BREAKPAD_PREFIX,
    BREAKPAD_TOOLS,
    PROFILER_CLI,
    PROFILER_PACKAGE,
    PROFILER_PREFIX,
    PYTHONS,
    PYTHONS_FOR_TEST_ALL,
    SYSPROF_PACKAGE,
    UNPACKED,
    find_python,
    missing_packages,
    python_prefix,
)


def _as_root() -> list[str] | None:
    """What to put before a command to run it as root with no password, if that can be done."""
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") and not subprocess.run(["sudo", "-n", "true"]).returncode:
        return ["sudo", "-n"]
    return None


def _install_pythons(test_all: bool) -> None:
    """A distribution has only one."""
    for version in (*PYTHONS, *(PYTHONS_FOR_TEST_ALL if test_all else ())):
        if not find_python(version) and shutil.which("micromamba"):
            create = "micromamba", "create", "--yes", "--quiet", "--prefix", python_prefix(version)
            subprocess.run([*create, "--channel", "conda-forge", f"python={version}"])


def _unpack_sysprof() -> None:
    if UNPACKED.exists() or not shutil.which("apt-get"):
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "download", SYSPROF_PACKAGE], cwd=folder)
        for package in Path(folder).glob("*.deb"):
            UNPACKED.parent.mkdir(exist_ok=True)
            subprocess.run(["dpkg", "-x", package, UNPACKED])


def _install_from_npm(package: str, prefix: Path, installed: Path) -> None:
    if not installed.exists() and shutil.which("npm"):
        options = "--prefix", prefix, "--no-audit", "--ignore-scripts", "--loglevel=error"
        subprocess.run(["npm", "install", *options, package])


def _install_packages(test_all: bool) -> None:
    if not (lacking := missing_packages(test_all=test_all)):
        return
    if not shutil.which("apt-get") or (root := _as_root()) is None:
        print(f"Without apt and root, these stay missing: {' '.join(lacking)}")
        return
    print(f"Installing {' '.join(lacking)}", flush=True)
    apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    # Unlike a name, a pattern that this distribution has no package for is not an error.
    patterns = [f"?exact-name({package})?not(?virtual)" for package in lacking]
    # If apt fails it says why, and the tests then name what they leave out.
    subprocess.run([*apt, "update"])
    subprocess.run([*apt, "install", "--no-install-recommends", *patterns])


def _build_boards(test_all: bool) -> None:
    for name in BOARDS if test_all else ["armhf"]:
        if all(map(shutil.which, BOARDS[name].programs)):
            try:
                built(name, BOARDS[name].recipe)
            except RefereeError as error:  # the other tests can still run
                print(f"The {name} board was not built: {error}")


def _fetch_foreign_pythons() -> None:
    for python in FOREIGN_PYTHONS if shutil.which("apt-get") else ():
        try:
            python.fetch()
        except RefereeError as error:
            print(f"{python} was not fetched: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.install")
    parser.add_argument("--test-all", action="store_true", help="also what make test-all needs")
    options = parser.parse_args()
    _install_pythons(options.test_all)
    _install_packages(options.test_all)
    _build_boards(options.test_all)
    if options.test_all:
        _fetch_foreign_pythons()
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "ziglang"])
    _unpack_sysprof()
    _install_from_npm(PROFILER_PACKAGE, PROFILER_PREFIX, PROFILER_CLI)
    _install_from_npm(BREAKPAD_PACKAGE, BREAKPAD_PREFIX, BREAKPAD_TOOLS)


if __name__ == "__main__":
    main()
