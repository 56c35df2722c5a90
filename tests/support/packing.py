"""Tar files, packages and squashfs images."""

import io
import tarfile
from pathlib import Path

from .tools import output, require

ELF = b"\x7fELF, as far as the first bytes go"


def member(name: str, data: bytes = ELF, **fields: object) -> bytes:
    """With its headers. `fields` are TarInfo's, and may lie."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    form = tarfile.PAX_FORMAT if info.pax_headers else tarfile.GNU_FORMAT
    return info.tobuf(form) + data + bytes(-len(data) % 512)


def link(name: str, target: str, kind: bytes = tarfile.SYMTYPE) -> bytes:
    return member(name, b"", type=kind, linkname=target)


def tar(*members: bytes) -> bytes:
    return b"".join(members) + bytes(1024)


def tar_of(folder: Path, top: str = ".") -> bytes:
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(folder, top)
    return file.getvalue()


def ar(members: dict[str, bytes]) -> bytes:
    return b"!<arch>\n" + b"".join(
        f"{name:48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def squashfs(folder: Path, image: Path, *options: str) -> Path:
    require("mksquashfs")
    output("mksquashfs", folder, image, "-noappend", "-quiet", "-processors", "1", *options)
    return image
