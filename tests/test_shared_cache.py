"""Many processes with one cache: none loses what another has saved, or waits for another."""

import contextlib
import os
import shutil
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from tests.support import library
from unspool import cache
from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.modules.packed import as_folder, formats
from unspool.table import digest, store
from unspool.table.records import Records
from unspool.table.store import Store

pytestmark = [
    pytest.mark.usefixtures("empty_cache", "no_hang"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def _store(path: Path | None = None) -> Store:
    elf = ElfFile.open(path or library("x86_64", "libgcc_s.so.1"))
    return Store(Binary(elf, elf.arch, lambda: None))


def _records() -> Records:
    return Records(cache.folder() / "tables-1/entry")


def _files(kind: str = "tables") -> list[Path]:
    return [path for path in cache.folder().glob(f"{kind}-*/**/*") if path.is_file()]


def _forked(work: Callable[[], object]) -> int:
    """The child ends as a killed worker does, with no handlers run."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _together(*works: Callable[[], object]) -> None:
    pids = [_forked(work) for work in works]
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)


def _note(writer: int, count: int) -> None:
    own = _store()
    for n in range(count):
        own.notes("name")[writer, n] = own.get(f"{writer} {n}", partial(bytes, [writer, n]))
        own.save()


def _assert_all_there(writers: int, count: int) -> None:
    expected = {(w, n): bytes([w, n]) for w in range(writers) for n in range(count)}
    later = _store()
    assert later.notes("name") == expected
    assert {(w, n): later.get(f"{w} {n}", pytest.fail) for w, n in expected} == expected


def test_workers_that_save_often_lose_nothing() -> None:
    _together(*(partial(_note, writer, 150) for writer in range(6)))
    _assert_all_there(6, 150)
    assert len(_files()) < 150


def test_a_reader_misses_nothing_while_others_compact() -> None:
    _note(0, 20)

    def read() -> None:
        for _ in range(100):
            assert _store().notes("name").keys() >= {(0, n) for n in range(20)}

    _together(read, partial(_note, 1, 200), partial(_note, 2, 200))


def test_a_reader_follows_its_records_into_a_later_batch() -> None:
    _records().add({"first": b"data"})
    reader, (batch,) = _records(), _files()
    assert not reader.is_empty()
    for n in range(40):
        _records().add({str(n): b"more"})
    assert not batch.exists() and list(reader.named("first")) == [b"data"]


@contextlib.contextmanager
def _stopped_in_compaction(call: str) -> Iterator[int]:
    """A worker whose notes are all saved, and which stops before a call of its first compaction."""

    def work() -> None:
        real = getattr(os, call)

        def stopping(path: Path, *others: object) -> None:
            if Path(path).with_name("compacting").exists() and Path(path).exists():
                setattr(os, call, real)
                signal.raise_signal(signal.SIGSTOP)
            real(path, *others)

        setattr(os, call, stopping)
        _note(0, 32)

    pid = _forked(work)
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGCONT)
        os.waitpid(pid, 0)


@pytest.mark.parametrize("call", ["replace", "unlink"])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_is_killed_or_stopped_as_it_compacts(call: str, fate: int) -> None:
    with _stopped_in_compaction(call) as pid:
        os.kill(pid, fate)
        for writer in range(1, 6):
            _note(writer, 32)
        assert len(_files()) < 40
    _assert_all_there(6, 32)


def test_a_compaction_clears_away_damage_and_what_killed_writers_left() -> None:
    _records().add({"first": b"data"})
    (damaged,) = _files()
    damaged.write_bytes(bytes(100_000))
    abandoned, busy = damaged.with_name(".a.partial"), damaged.with_name(".b.partial")
    abandoned.touch(), busy.touch(), os.utime(abandoned, (0, 0))
    for n in range(40):
        _records().add({str(n): b"more"})
    assert [path.exists() for path in (damaged, abandoned, busy)] == [False, False, True]


def test_notes_stay_bounded_and_the_latest_are_kept(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(store, "_MOST_NOTES", 50_000)
    own = _store()
    for n in range(400):
        own.notes("name")[n] = os.urandom(1000)
        own.save()
    assert sum(path.stat().st_size for path in _files()) < 150_000
    assert 399 in _store().notes("name")


def test_the_stamps_of_many_copies_stay_bounded(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(digest, "_MOST_STAMPS", 5)
    (original := tmp_path / "original").write_bytes(library("x86_64", "libgcc_s.so.1").read_bytes())
    copies = [Path(shutil.copy(original, tmp_path / str(n))) for n in range(100)]
    time.sleep(0.03)  # for their times to tell
    (text,) = {digest.Digest(ElfFile.open(copy), cache.folder()).text() for copy in copies}
    assert 0 < b"".join(map(Path.read_bytes, _files("digests"))).count(text.encode()) < 45


def test_a_second_download_does_not_cost_the_first_worker_what_it_learns() -> None:
    (path := cache.folder() / "debuginfod-1/ab12/executable").parent.mkdir(parents=True)
    data = library("x86_64", "libgcc_s.so.1").read_bytes()
    path.write_bytes(b"damaged")
    with cache.written_once(path) as slower:
        with cache.written_once(path) as quicker:
            quicker.write(data)
        first = _store(path)
        time.sleep(0.03)  # for a change of its times to show
        slower.write(data)
    first.notes("name")[0] = "noted"
    first.save()
    assert _store(path).notes("name") == {0: "noted"} and list(path.parent.iterdir()) == [path]


@pytest.fixture
def archive(tmp_path: Path) -> Path:
    (tmp_path / "tree/lib").mkdir(parents=True)
    shutil.copy(library("x86_64", "libgcc_s.so.1"), tmp_path / "tree/lib/a.so")
    return Path(shutil.make_archive(str(tmp_path / "rootfs"), "tar", tmp_path / "tree"))


def _assert_unpacks(archive: Path) -> None:
    original = archive.with_name("tree") / "lib/a.so"
    assert (as_folder(archive) / "lib/a.so").read_bytes() == original.read_bytes()


def test_workers_that_unpack_together_leave_one_copy(archive: Path) -> None:
    _together(*[partial(_assert_unpacks, archive)] * 6)
    assert len(list(cache.folder().glob("unpacked-1/*"))) == 1


def test_a_trim_spares_what_another_process_is_unpacking(
    archive: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "0")
    unpack = formats.unpack

    def trim() -> None:
        cache._in_use.clear()  # which it has only from the fork
        _records().add({"name": b"data"})

    monkeypatch.setattr(formats, "unpack", lambda *given: (unpack(*given), _together(trim)))
    _assert_unpacks(archive)
