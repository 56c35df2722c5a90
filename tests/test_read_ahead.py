"""Work on the second core: reading a recording, and compressing an output."""

import os
import random
import threading
import zlib

import pytest

from unspool.background import begun, gzipped
from unspool.sources.perf.read_ahead import chunks

MB = 1 << 20
DATA = random.Random(0).randbytes(MB + 3) * 12


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "data").open("w+b") as opened:
        opened.write(DATA)
        opened.flush()
        yield opened


@pytest.mark.parametrize("size", [0, 1, MB, 9 * MB + 5, 1 << 60])
def test_the_bytes_come_in_order_up_to_the_size_or_the_end(file, size):
    assert b"".join(chunks(file.fileno(), 104, size)) == DATA[104 : 104 + size]


def test_a_chunk_that_is_kept_is_not_filled_again(file):
    kept = {}
    for n, chunk in enumerate(chunks(file.fileno(), 0, len(DATA))):
        assert chunk == DATA[n * MB : (n + 1) * MB]
        if n % 3 == 0:
            kept[n] = chunk
    assert kept == {n: DATA[n * MB : (n + 1) * MB] for n in range(0, 13, 3)}


def test_a_file_that_shrinks_meanwhile_reads_short(file):
    coming = chunks(file.fileno(), 0, len(DATA))
    first = next(coming)
    file.truncate(8 * MB + 7)
    assert first + b"".join(coming) == DATA[: 8 * MB + 7]


def test_an_error_reaches_the_reader(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(IsADirectoryError):
        next(chunks(folder, 0, 100))
    os.close(folder)


def test_the_thread_ends_when_the_reader_has_seen_enough(file):
    before = set(threading.enumerate())
    coming = chunks(file.fileno(), 0, len(DATA))
    next(coming)
    (thread,) = set(threading.enumerate()) - before
    del coming
    thread.join(30)
    assert not thread.is_alive()


def test_work_that_fails_raises_where_its_result_is_wanted():
    with pytest.raises(ZeroDivisionError):
        begun(lambda: 1 // 0)()


@pytest.mark.parametrize("data", [b"", b"a", b"main;work 1\n" * 50_000], ids=len)
def test_the_halves_make_one_member_of_gzip(data):
    packed = gzipped(data)
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)  # as a browser, which reads only one
    assert inflater.decompress(packed) == data
    assert (inflater.eof, inflater.unused_data) == (True, b"")
