"""Where a command's data goes."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from unspool.errors import UnspoolError
from unspool.files import replacing


def _opened(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    if path is None or str(path) == "-":
        return contextlib.nullcontext(sys.stdout.buffer)
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
        return path.open("wb")
    return replacing(path.resolve())


@contextlib.contextmanager
def writing_bytes(path: Path | None) -> Iterator[BinaryIO]:
    """Opens the output before the work, so that a bad path is known at once."""
    try:
        with _opened(path) as file:
            yield file
            file.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise UnspoolError(path or "standard output", cause, "name another with -o") from error


def writing_binary(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """Likewise for bytes that would garble a terminal."""
    if (path is None or str(path) == "-") and sys.stdout.isatty():
        raise UnspoolError("standard output", "it is a terminal", "name a file with -o")
    return writing_bytes(path)


@contextlib.contextmanager
def writing(path: Path | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """As `writing_bytes`, for text."""
    with writing_bytes(path) as file:

        def write(pieces: Iterable[str]) -> None:
            file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
            file.flush()

        yield write
