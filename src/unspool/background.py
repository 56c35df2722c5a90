"""Work that needs no GIL, done on another core while samples are unwound."""

import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
_CHUNK, _CHUNKS_AHEAD = 2 << 20, 2
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\x03"  # deflate at its fastest, no time, Unix


@cache
def _workers() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(3)


def begun(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and gives a function that waits for its result."""
    return _workers().submit(work).result


def chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The next `size` bytes. They come in large pieces, as each costs a turn with the GIL."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as reader:
        reads = (reader.submit(file.read, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))
        coming = deque(islice(reads, _CHUNKS_AHEAD))
        while coming:
            coming.extend(islice(reads, 1))
            yield coming.popleft().result()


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
