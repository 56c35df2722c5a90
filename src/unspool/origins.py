"""Which file each unpacked folder came from, since a user knows only the file."""

from pathlib import Path

_given: dict[str, str] = {}  # by folder


def note_origin(folder: Path, file: Path) -> None:
    _given[str(folder)] = str(file)


def as_given(text: str) -> str:
    """A message or a name, with paths in such a folder written as `rootfs.tar:/bin/sh`."""
    for folder, file in _given.copy().items():
        text = text.replace(f"{folder}/", f"{file}:/").replace(folder, file)
    return text
