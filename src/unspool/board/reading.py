"""Reading a board's files, and through /proc its processes' memory."""

import errno
import os
import struct
from collections.abc import Callable

from unspool.agent.protocol import Request
from unspool.arch import Arch
from unspool.arch.freestanding import LAST_COMMON_ERROR, freestanding
from unspool.board.connection import Lost
from unspool.board.link import Link, Stamp

_LONGEST_PATH = 8192


def _error(arch: Arch, number: int) -> OSError:
    """The board's errno, as this machine numbers it."""
    ours = {theirs: getattr(errno, name) for name, theirs in freestanding(arch).errors.items()}
    if number > LAST_COMMON_ERROR and number not in ours:
        return OSError(errno.EIO, f"error {number}")
    number = ours.get(number, number)
    return OSError(number, os.strerror(number))


def copy_file(
    link: Link,
    path: str,
    write: Callable[[bytes], object],
    size: int,
    offset: int = 0,
    follow_link: bool = True,
) -> Stamp:
    """At most `size` bytes of a regular file. Gives its stamp as it was at the end.

    Raises OSError, for the board's errors and for a lost link as well as for those of `write`.
    """
    name = os.fsencode(path)[:_LONGEST_PATH] + b"\0"
    request = struct.pack(link.arch.prefix + "QQQ", offset, size, follow_link) + name
    failure: OSError | None = None

    def take(piece: bytes) -> None:
        nonlocal size, failure
        if (size := size - len(piece)) < 0:
            raise link.give_up("the agent sent more than it was asked for")
        try:
            if not failure:
                write(piece)
        except OSError as error:  # the rest must still be taken off the link
            failure = error

    try:
        *stamp, number = link.unpack("QQQQ", link.ask(Request.READ, request, take))
    except Lost as lost:
        raise OSError(errno.ENOLINK, f"the connection was lost: {lost}") from None
    if failure or number:
        raise failure or _error(link.arch, number & 0xFFF)
    return Stamp(*stamp)


def read_file(link: Link, path: str, size: int, offset: int = 0) -> bytes:
    data = bytearray()
    copy_file(link, path, data.extend, size, offset)
    return bytes(data)


def stamp_of(link: Link, path: str) -> Stamp:
    return copy_file(link, path, len, size=0)
