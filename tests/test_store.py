"""The store: whose it is, what damage costs, who may share it, and how large the cache gets."""

import gc
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support import library
from unspool import cache
from unspool.arch.model import Call
from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rule import CFA, EXPRESSION, Location, Proof, Rule
from unspool.table import digest
from unspool.table.form import Certainty, Exit, Reading, Row, Table
from unspool.table.records import Records
from unspool.table.store import Store, checksum_of_code

pytestmark = pytest.mark.usefixtures("empty_cache")

_KIND = "tables-1"


@pytest.fixture
def file(tmp_path: Path) -> Path:
    """It has a build-id, and is old enough for its times to tell."""
    path = Path(shutil.copy(library("x86_64", "libgcc_s.so.1"), tmp_path / "file"))
    time.sleep(0.03)
    return path


def _store(path: Path, debug: Path | None = None) -> Store:
    elf = ElfFile.open(path)
    return Store(Binary(elf, elf.arch, lambda: debug and ElfFile.open(debug)))


def _learned(path: Path, value: str, debug: Path | None = None) -> str:
    """What a run finds: `value`, unless an earlier run has left another."""
    found = _store(path, debug).get("name", lambda: value)
    gc.collect()
    return found


def _patch(path: Path) -> None:
    """One byte in the middle, with the size, the inode and the time of writing as before."""
    before = path.stat()
    with path.open("r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, before.st_size // 2)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), before.st_size // 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_copy_is_known_when_the_original_has_gone(file: Path) -> None:
    _learned(file, "first")
    copy = Path(shutil.copyfile(file, file.with_name("copy")))
    file.unlink()
    assert _learned(copy, "second") == "first"


def test_a_file_that_is_patched_in_place_is_another(file: Path) -> None:
    _learned(file, "first")
    _patch(file)
    assert _learned(file, "second") == "second"
    _patch(file)
    assert _learned(file, "third") == "first"


def test_a_debug_file_that_appears_later(file: Path) -> None:
    _learned(file, "without")
    assert _learned(file, "with", debug=library("x86_64", "libm.so.6")) == "with"
    assert _learned(file, "again") == "without"


def test_nothing_is_kept_of_a_file_that_is_rewritten_meanwhile(file: Path) -> None:
    store = _store(file)
    store.get("name", lambda: "of neither")
    _patch(file)
    del store
    assert _learned(file, "patched") == "patched"
    _patch(file)
    assert _learned(file, "original") == "original"


def test_a_known_file_is_not_read_whole(file: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    _learned(file, "first")
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    assert _learned(file, "second") == "first"
    assert 0 < sum(sizes) < file.stat().st_size / 4


def test_no_file_is_read_whole_for_a_cache_that_cannot_be_written(
    file: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # unlike a folder's mode, this stops root too
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    assert _learned(file, "first") == "first"
    assert 0 < sum(sizes) < file.stat().st_size / 4


def test_two_threads_make_one_digest(file: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(digest, "_PIECE", 512)
    _learned(file, "first")
    copy = Path(shutil.copyfile(file, file.with_name("copy")))
    assert _learned(copy, "second") == "first"
    _patch(copy)
    assert _learned(copy, "third") == "third"


def test_notes_add_up_and_follow_the_other_binary_too(file: Path) -> None:
    other = Path(shutil.copy(library("x86_64", "libm.so.6"), file.with_name("other")))
    for n in range(3):
        store = _store(file)
        store.notes("name", about=_store(other))[n] = "noted"
        del store
    assert sorted(_store(file).notes("name", about=_store(other))) == [0, 1, 2]
    assert _store(file).notes("name") == {}
    _patch(other)
    assert _store(file).notes("name", about=_store(other)) == {}


def test_a_store_that_lives_on_saves_each_note_once(file: Path) -> None:
    store = _store(file)
    for n in range(3):
        store.notes("name")[n] = f"note {n}"
        store.save()
        assert _store(file).notes("name") == {seen: f"note {seen}" for seen in range(n + 1)}
    saved = b"".join(map(Path.read_bytes, cache.folder().glob("tables-*/*/*")))
    assert [saved.count(b"note %d" % n) for n in range(3)] == [1, 1, 1]


def test_saving_nothing_new_calls_nothing_of_the_system(file: Path) -> None:
    store, modules = _store(file), set()
    store.notes("name")[0] = store.get("value", lambda: "noted")
    store.save()
    sys.setprofile(lambda _, event, called: event == "c_call" and modules.add(called.__module__))
    store.save()
    sys.setprofile(None)
    assert "builtins" in modules and modules <= {"builtins", "sys", None}


def test_a_table_comes_back_as_it_was(file: Path) -> None:
    saved = ((3, Location(CFA, -16, load=True)), (4, Location(EXPRESSION, expression=b"\x77\0")))
    rule = Rule(Method.CODE, Location(7, 16, True, -8), Location(1), saved, 1 << 40, if_zero=0)
    root = Rule(Method.SIGNAL, Location(7), None, signal=True, proof=Proof.POSSIBLE)
    rows = [Row((rule, root), Certainty.INFERRED, switching=True), Row((), Certainty.EXACT)]
    reading = Reading(
        instructions=b"\x11",
        calls={20: rows[0]},
        exits=(Exit(16, None, 2**64 - 1, frameless=True),),
        parts=[20],
        functions=[20],
        call_functions={20: 20},
        has_entry=True,
        seeds={20: False},
        new_thread={24: root},
        callees={20: Call(16), 28: Call(slot=1 << 63)},
    )
    table = Table(Method.CODE, 16, 24, [16, 20], rows, reading)
    _store(file).table("key", lambda: table)
    gc.collect()
    found = _store(file).table("key", pytest.fail)
    assert repr(found) == repr(table)  # which tells an enum from its value
    assert found.rows[0] is found.reading.calls[20]


def _records(name: str = "entry") -> Records:
    return Records(cache.folder() / _KIND / name)


def _three_batches() -> list[Path]:
    for names in ("ab", "cd", "ef"):
        _records().add({name: name.encode() * 8 for name in names})
    return sorted((cache.folder() / _KIND / "entry").iterdir())


def _whole() -> str:
    records = _records()
    found = {name: list(records.named(name)) for name in "abcdef"}
    assert all(data in ([], [name.encode() * 8]) for name, data in found.items())
    return "".join(name for name, data in found.items() if data)


def test_a_damaged_byte_costs_its_record_or_its_batch() -> None:
    _, path, _ = _three_batches()
    whole, left = path.read_bytes(), []
    for at, byte in enumerate(whole):
        path.write_bytes(whole[:at] + bytes([byte ^ 0x81]) + whole[at + 1 :])
        left.append(_whole())
    assert left[:16] == ["abdef"] * 8 + ["abcef"] * 8
    assert set(left[16:]) == {"abef"}


def test_a_batch_that_was_cut_short_costs_no_other() -> None:
    _, path, _ = _three_batches()
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert _whole() == "abef", size


def test_the_blocks_of_another_file_are_not_believed() -> None:
    entry = _three_batches()[0].parent
    shutil.copytree(entry, entry.with_name("other"))
    assert _records("other").is_empty() and not _records().is_empty()


def _fill(*names: str) -> None:
    """100 KB each, a tick of the clock apart."""
    for name in names:
        _records(name).add({"name": bytes(100_000)})
        time.sleep(0.02)


def _left() -> str:
    return "".join(sorted(path.name for path in cache.folder().glob(f"{_KIND}/*")))


def test_the_least_recently_used_go_first(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "450K")
    _fill(*"abcd")
    assert list(_records("a").named("name")) and _left() == "abcd"
    _fill("e")
    assert _left() == "ade"


def test_what_is_in_use_is_spared(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "0")
    _fill("a")
    in_use = _records("a")
    _fill("b", "c")
    assert _left() == "ac" and list(in_use.named("name"))


def test_the_bound_covers_other_releases_and_nothing_outside(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "0")
    (outside := tmp_path / "outside/folder/file").parent.mkdir(parents=True)
    outside.write_bytes(bytes(100_000))
    for name in ("code-0123/binary", "debuginfod-1/ab12", "lines-3/a", "places-01-cpython-311/a"):
        (cache.folder() / name).mkdir(parents=True)
        (cache.folder() / name / "file").write_bytes(bytes(100_000))
    for link in ("link", "code-0123/link", "code-0123/binary/link"):
        (cache.folder() / link).symlink_to(tmp_path / "outside")
    _fill("a")
    assert sorted(path.name for path in cache.folder().iterdir()) == ["link", "size", _KIND]
    assert outside.exists()


def test_a_trim_leaves_what_no_release_has_made(monkeypatch: pytest.MonkeyPatch) -> None:
    """With XDG_CACHE_HOME=~/src, the cache's folder may be a checkout."""
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "0")
    files = [cache.folder() / name for name in (".git/objects/a", "docs/a.md", "code-review/a")]
    for path in files:
        path.parent.mkdir(parents=True)
        path.write_bytes(b"the user's own")
    _fill("a", "b")
    assert _left() == "b" and all(path.exists() for path in files)


def test_a_trim_while_another_thread_opens_entries(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "0")
    in_use, done = [_records(str(n)) for n in range(500)], threading.Event()

    def open_more() -> None:
        while not done.is_set():
            in_use.append(_records("more"))

    interval, other = sys.getswitchinterval(), threading.Thread(target=open_more)
    sys.setswitchinterval(1e-5)
    other.start()
    try:
        for _ in range(20):
            in_use[0].add({"name": b"data"})
    finally:
        done.set()
        other.join()
        sys.setswitchinterval(interval)
    assert list(in_use[0].named("name")) == [b"data"] * 20


def test_a_release_is_known_by_its_code_and_not_by_its_times(tmp_path: Path) -> None:
    def installed(text: str, time: int) -> int:
        (tmp_path / "rules.py").write_text(text)
        os.utime(tmp_path / "rules.py", (time, time))
        return checksum_of_code([tmp_path])

    assert installed("WORD = 4", 1) == installed("WORD = 4", 2) != installed("WORD = 8", 2)


@pytest.mark.parametrize("ledger", [b"", b"\xff junk", b"0 0", b"9" * 400 + b" 0"])
def test_a_damaged_or_old_ledger(ledger: bytes, monkeypatch: pytest.MonkeyPatch) -> None:
    _fill("a", "b")
    (cache.folder() / "size").write_bytes(ledger)
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "150K")
    _fill("c")
    assert _left() == "c"


def test_a_bound_that_is_no_size(
    monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setenv("UNSPOOL_CACHE_SIZE", "plenty")
    _fill("a", "b")
    assert _left() == "ab" and caplog.text.count("UNSPOOL_CACHE_SIZE='plenty' is ignored") == 1
