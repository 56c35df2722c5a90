"""The way from the drainer to the unwinder, with both ends in the test's hands."""

import random
import threading

import pytest

from unspool.sources.live.channel import channel

pytestmark = pytest.mark.usefixtures("no_hang")

_MORE_THAN_FITS = random.Random(0).randbytes(11_000_000)


@pytest.fixture
def ends():
    inlet, outlet = channel()
    yield inlet, outlet
    inlet.close()
    outlet.close()


def test_what_was_posted_outlives_the_drainer(ends):
    inlet, outlet = ends
    for piece in b"first", b"second", b"third":
        outlet.send(piece)
        outlet.post()
    assert [inlet.read(3), inlet.read(100)] == [b"fir", b"st"]
    outlet.close()  # with a receipt unread
    assert inlet.read() == b"secondthird"
    assert inlet.read(1) == b""


def test_a_slow_reader_holds_nothing_up_and_gets_every_byte_in_order(ends):
    inlet, outlet = ends
    ring = bytearray(700_001)
    for at in range(0, len(_MORE_THAN_FITS), len(ring)):
        piece = _MORE_THAN_FITS[at : at + len(ring)]
        ring[: len(piece)] = piece  # as the kernel writes over what has been sent
        outlet.send(memoryview(ring)[: len(piece)])
        outlet.post()
    assert outlet.backlog
    got = bytearray()
    while len(got) < len(_MORE_THAN_FITS):
        got += inlet.read(300_000)
        outlet.catch_up()
    assert got == _MORE_THAN_FITS and outlet.backlog == 0


def test_flushing_waits_for_the_reader(ends):
    inlet, outlet = ends
    outlet.send(_MORE_THAN_FITS)
    drainer = threading.Thread(target=lambda: (outlet.flush(), outlet.close()))
    drainer.start()
    assert inlet.read() == _MORE_THAN_FITS
    drainer.join()


def test_flushing_ends_if_the_reader_has_gone(ends):
    inlet, outlet = ends
    outlet.send(_MORE_THAN_FITS)
    inlet.close()
    with pytest.raises(ConnectionError):
        outlet.flush()
