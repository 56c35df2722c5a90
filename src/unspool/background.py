"""Work that needs no GIL, done on another core."""

import errno
import struct
import zlib
from collections.abc import Callable
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\x03"  # deflate at its fastest, no time, Unix


def start_thread(work: Callable[[], object]) -> Thread:
    """Raises OSError, as for any other thing that the machine has run out of."""
    thread = Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise OSError(errno.EAGAIN, "no thread can be started (see ulimit -u and -s)") from None
    return thread


def begun(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and gives a function that waits for its result or raises its error."""
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    def result() -> T:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = start_thread(run)
    return result


def gzipped(data: bytes) -> bytes:
    """Half on each core. Deflate's blocks can be joined where a flush has ended them on a byte."""

    def deflated(part: memoryview, ending: int) -> bytes:
        compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=-zlib.MAX_WBITS)
        return compressor.compress(part) + compressor.flush(ending)

    whole, middle = memoryview(data), len(data) // 2
    first = begun(lambda: deflated(whole[:middle], zlib.Z_SYNC_FLUSH))
    second = deflated(whole[middle:], zlib.Z_FINISH)
    trailer = struct.pack("<II", zlib.crc32(data), len(data) % 2**32)
    return b"".join((_GZIP_HEADER, first(), second, trailer))
