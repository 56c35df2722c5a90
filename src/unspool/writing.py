"""Opening an output: a file that is written whole or not at all, a pipe, or standard output."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from unspool.errors import UnspoolError
from unspool.files import growing, replacing


def spare(output: Path | None, inputs: Iterable[Path], what: str) -> None:
    """Refuses an output that would replace an input, which is `what`."""
    for path in inputs:
        with contextlib.suppress(OSError):  # either is absent
            if output and output.is_file() and output.samefile(path):
                raise UnspoolError(output, f"it is {what}", "name another file with -o")


def _is_standard(path: Path | None) -> bool:
    return path is None or str(path) == "-"


def _opened(path: Path | None, live: bool) -> contextlib.AbstractContextManager[BinaryIO]:
    if not path or _is_standard(path):
        return contextlib.nullcontext(sys.stdout.buffer)
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
        return path.open("wb")
    return growing(path.resolve()) if live else replacing(path.resolve())


@contextlib.contextmanager
def writing_bytes(path: Path | None, live: bool = False) -> Iterator[BinaryIO]:
    """Opens the output before the work, so that a bad path is known at once.

    If the work is `live`, and so cannot be done again, a regular file is a GrowingFile.
    """
    try:
        with _opened(path, live) as file:
            yield file
            file.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        if _is_standard(path):
            raise UnspoolError("standard output", cause, "send it elsewhere") from error
        raise UnspoolError(path, cause, "name another with -o") from error


def writing_binary(
    path: Path | None, live: bool = False
) -> contextlib.AbstractContextManager[BinaryIO]:
    """Likewise for bytes that would garble a terminal."""
    if _is_standard(path) and sys.stdout.isatty():
        raise UnspoolError("standard output", "it is a terminal", "name a file with -o")
    return writing_bytes(path, live)


@contextlib.contextmanager
def writing(path: Path | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """As `writing_bytes`, for text."""
    with writing_bytes(path) as file:

        def write(pieces: Iterable[str]) -> None:
            file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
            file.flush()

        yield write
