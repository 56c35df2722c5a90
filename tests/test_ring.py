"""The reading end of a ring, with the test in the kernel's place."""

import struct

import pytest

from unspool.sources.live.ring import Ring

_PAGE, _SIZE, _HEAD, _TAIL = 4096, 8192, 1024, 1032


@pytest.mark.parametrize("bits", [32, 64])
def test_records_come_whole_past_the_ring_s_end_and_past_4_gb(bits: int) -> None:
    """The kernel counts in an unsigned long."""
    memory, head = bytearray(_PAGE + _SIZE), 2**32 - 20_000
    struct.pack_into("QQ", memory, _HEAD, head, head)
    ring = Ring(memory, _PAGE)
    for length in (0, 8, 5000, 5000, _SIZE - 8, 3000, 3000, 0, 6000):
        data = bytes((head + n) % 251 for n in range(length))
        for n, byte in enumerate(data):
            memory[_PAGE + (head + n) % _SIZE] = byte
        head = (head + length) % 2**bits
        struct.pack_into("Q", memory, _HEAD, head)
        assert b"".join(ring.unread()) == data
        ring.release(length)
        assert struct.unpack_from("Q", memory, _TAIL)[0] % 2**bits == head
