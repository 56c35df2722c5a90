"""Tells a file's format by its first bytes, and words what goes wrong in reading it."""

import re
from pathlib import Path
from typing import BinaryIO

from unspool import limits
from unspool.errors import FormatError, UnspoolError
from unspool.modules.packed import squashfs, tar
from unspool.modules.packed.tree import CUT_OFF, Tree, Unsupported

_AR_MAGIC, _AR_HEADER_SIZE = b"!<arch>\n", 60
_AR_HEADER = re.compile(rb"(?P<name>.{16}).{32}(?P<size>(?=.{10}`\n)[0-9]+) *`\n", re.S)


def unpack(path: Path, file: BinaryIO, root: Path) -> None:
    """Makes `root`, and uses the folder above it meanwhile. An OSError is the machine's fault."""
    tree, magic = Tree(root), file.read(len(_AR_MAGIC))
    try:
        if magic.startswith(squashfs.MAGICS):
            squashfs.read(file, tree)
        elif magic == _AR_MAGIC:
            tar.read(_package_data(file, tree), tree)
        else:
            file.seek(0)
            tar.read(file.read, tree)
        tree.finish()
    except Unsupported as error:
        raise UnspoolError(path, error.cause, error.advice) from error
    except limits.PastLimit as error:
        raise UnspoolError(path, str(error), "if you trust it, unpack it yourself") from error
    except FormatError as error:
        raise UnspoolError(path, str(error), "copy it again") from error


def _package_data(file: BinaryIO, tree: Tree) -> tar.Read:
    """A .deb, like Yocto's .ipk, is an ar archive with the files in its member data.tar.*."""
    is_package = False
    while block := file.read(_AR_HEADER_SIZE):
        tree.count_member()
        if not (header := _AR_HEADER.fullmatch(block)):
            raise FormatError("its ar headers are damaged or cut off")
        size = int(header["size"])
        if header["name"].startswith(b"data.tar"):
            return _until(file.tell() + size, file)
        is_package |= header["name"].startswith(b"debian-binary")
        file.seek(file.tell() + size + size % 2)
    if is_package:
        raise FormatError(CUT_OFF)
    raise Unsupported("it is an ar archive with no data.tar", "give a .deb, an .ipk or a folder")


def _until(end: int, file: BinaryIO) -> tar.Read:
    return lambda size: file.read(min(size, end - file.tell()))
