import faulthandler
import gc
import os
import re
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import forking  # noqa: E402
from tests.support.sharing import shared_folder  # noqa: E402
from unspool.agent.build import FOLDER as AGENTS  # noqa: E402
from unspool.table.digest import FOLDER as DIGESTS  # noqa: E402
from unspool.table.store import store_folder  # noqa: E402

pytest_plugins = ["tests.support.fleet", "tests.support.selection", "tests.support.viewing"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pitfall(kind): a way in which unwinders often go wrong")


def pytest_xdist_auto_num_workers() -> int:
    """One more than there are cores, since many tests wait: for a sleeper, a stub or a browser."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory: pytest.TempPathFactory, _interruptible) -> Iterator[None]:
    """Keeps the user's caches, debuginfod servers and proxies from every test and fixture."""
    with pytest.MonkeyPatch.context() as patch:
        _new_home(patch, tmp_path_factory)
        proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
        debuginfod = [name for name in os.environ if name.startswith("DEBUGINFOD_")]
        for name in ("PYTHONDONTWRITEBYTECODE", *debuginfod, *proxies):
            patch.delenv(name, raising=False)
        forking.start_server()  # before a test changes the environment
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible() -> None:
    """A shell starts a background job with SIGINT ignored, and children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Each test has a new home, with the cache in its .cache."""
    return _new_home(monkeypatch, tmp_path_factory)


@pytest.fixture(autouse=True)
def _collecting() -> None:
    """A command turns the collector off, and some tests run one in this process."""
    gc.enable()


@pytest.fixture
def empty_cache(home: Path) -> None:
    """For tests that look into the cache, or damage it."""
    shutil.rmtree(home / ".cache")


@pytest.fixture
def shared_cache(
    home: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> None:
    """For tests of this machine's large files, whose first analysis takes seconds."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_folder(tmp_path_factory, "cache")))


@pytest.fixture
def no_hang() -> Iterator[None]:
    """A watchdog thread, since a loop in compiled code never sees a signal."""
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def _new_home(patch: pytest.MonkeyPatch, factory: pytest.TempPathFactory) -> Path:
    """All share the agents, and the analysis of code, as most meet the same libraries."""
    folder = factory.mktemp("home")
    (folder / ".cache/unspool").mkdir(parents=True)
    for name in store_folder(), DIGESTS, AGENTS:
        (folder / ".cache/unspool" / name).symlink_to(shared_folder(factory, name))
    patch.setenv("HOME", str(folder))
    patch.setenv("XDG_CACHE_HOME", str(folder / ".cache"))
    patch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    return folder


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    left_out: dict[str, Counter[str]] = {}
    for report in terminalreporter.stats.get("skipped", ()):
        if needs := re.search(r"needs (.*)", report.longrepr[2]):
            left_out.setdefault(needs[1], Counter())[Path(report.fspath).name] += 1
    if left_out:
        terminalreporter.section("left out")
    for needs, files in sorted(left_out.items()):
        terminalreporter.line(f"{files.total()} tests need {needs}: {', '.join(sorted(files))}")


def pytest_collection_finish() -> None:
    """Recordings are millions of small lists with no cycles, which the collector would go over."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
