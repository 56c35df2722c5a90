"""Reads the folders, files and links of a squashfs 4 image.

Inodes, listings and the table of fragments are *metadata*: runs of compressed blocks of 8 KB. A
file is a run of data blocks, and its tail may lie in a *fragment*, a block that several share.
"""

import lzma
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import lz4.block
import zstandard

from unspool import limits
from unspool.errors import FormatError
from unspool.modules.packed.tree import CUT_OFF, Tree, Unsupported

MAGICS = b"hsqs", b"sqsh"  # the second is that of older, big-endian images

_SUPERBLOCK = struct.Struct("<4s8xI4xH6xH2xQQ16xQQQ8x")
_METADATA_SIZE, _METADATA_IS_PLAIN, _DATA_IS_PLAIN = 8192, 1 << 15, 1 << 24
_BLOCK_SIZES = {1 << bits for bits in range(12, 21)}
_NO_FRAGMENT, _FRAGMENT_SIZE = 0xFFFFFFFF, 16
_FOLDER, _FILE, _LINK, _LARGE_FOLDER, _LARGE_FILE, _LARGE_LINK = 1, 2, 3, 8, 9, 10
_DOT_ENTRIES = 3  # bytes that a folder's size counts, and its listing lacks
_LISTING_HEADER, _LISTING_ENTRY = "<II4x", "<H4xH"
_LZO = 3
_REMEDY = "unpack it with unsquashfs, and give the folder"


def _damaged(part: str) -> FormatError:
    return FormatError(f"it is a squashfs image with a damaged {part}")


def _whole(
    decompressor: "zlib._Decompress | lzma.LZMADecompressor", data: bytes, most: int
) -> bytes:
    block = decompressor.decompress(data, most)
    if not decompressor.eof:
        raise _damaged("block")
    return block


_LZMA_MEMORY = 1 << 27
_DECOMPRESSORS: dict[int, Callable[[bytes, int], bytes]] = {  # each gives at most so many bytes
    1: lambda data, most: _whole(zlib.decompressobj(), data, most),
    2: lambda data, most: _whole(lzma.LZMADecompressor(memlimit=_LZMA_MEMORY), data, most),
    4: lambda data, most: _whole(lzma.LZMADecompressor(memlimit=_LZMA_MEMORY), data, most),
    5: lambda data, most: lz4.block.decompress(data, uncompressed_size=most),
    6: lambda data, most: zstandard.ZstdDecompressor().stream_reader(data).read(most),
}


class _Superblock(NamedTuple):
    magic: bytes
    block_size: int
    compression: int
    version: int
    root: int
    size: int
    inodes: int
    listings: int
    fragments: int


class _MetadataBlock(NamedTuple):
    data: bytes
    next_at: int


class _Member(NamedTuple):
    path: str
    inode: int  # where its block starts in the table, above 16 bits of offset in that block


class _File(NamedTuple):
    start: int
    size: int
    fragment: int
    fragment_offset: int


class _Image:
    def __init__(self, file: BinaryIO, tree: Tree) -> None:
        self._file, self.tree, self._size = file, tree, file.seek(0, os.SEEK_END)
        if self._size < _SUPERBLOCK.size:
            raise FormatError(CUT_OFF)
        self.header = header = _Superblock(*_SUPERBLOCK.unpack(self.bytes_at(0, _SUPERBLOCK.size)))
        if header.magic != b"hsqs" or header.version != 4:
            raise Unsupported("it is a squashfs image of a version other than 4", _REMEDY)
        if header.compression not in _DECOMPRESSORS:
            method = "LZO" if header.compression == _LZO else "an unknown method"
            raise Unsupported(f"it is a squashfs image compressed with {method}", _REMEDY)
        if header.block_size not in _BLOCK_SIZES:
            raise _damaged("superblock")
        if header.size > self._size:
            raise FormatError(CUT_OFF)
        self.metadata_block = lru_cache(1024)(self._metadata_block)
        self.fragment = lru_cache(32)(self._fragment)

    def bytes_at(self, at: int, size: int) -> bytes:
        if at + size > self._size:
            raise _damaged("offset")
        self._file.seek(at)
        if len(data := self._file.read(size)) < size:
            raise FormatError(CUT_OFF)
        return data

    def _block(self, at: int, size: int, is_plain: bool, most: int) -> bytes:
        if size > most:
            raise _damaged("block")
        data = self.bytes_at(at, size)
        try:
            data = data if is_plain else _DECOMPRESSORS[self.header.compression](data, most + 1)
        except (zlib.error, lzma.LZMAError, lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
            raise _damaged("block") from error
        if not 0 < len(data) <= most:
            raise _damaged("block")
        self.tree.count_bytes(max(size, len(data)))
        return data

    def _metadata_block(self, at: int) -> _MetadataBlock:
        word = int.from_bytes(self.bytes_at(at, 2), "little")
        size, is_plain = word & ~_METADATA_IS_PLAIN, bool(word & _METADATA_IS_PLAIN)
        return _MetadataBlock(self._block(at + 2, size, is_plain, _METADATA_SIZE), at + 2 + size)

    def data_block(self, at: int, word: int) -> bytes:
        size, is_plain = word & ~_DATA_IS_PLAIN, bool(word & _DATA_IS_PLAIN)
        return self._block(at, size, is_plain, self.header.block_size)

    def _fragment(self, number: int) -> bytes:
        index, offset = divmod(number * _FRAGMENT_SIZE, _METADATA_SIZE)
        table = int.from_bytes(self.bytes_at(self.header.fragments + 8 * index, 8), "little")
        at, word = _Metadata(self, table, offset).fields("<QI")
        return self.data_block(at, word)


class _Metadata:
    """Reads on from a place in a block, into those that follow."""

    def __init__(self, image: _Image, at: int, offset: int) -> None:
        self._image, self._block, self._offset = image, image.metadata_block(at), offset
        if offset > len(self._block.data):
            raise _damaged("offset")

    def take(self, size: int) -> bytes:
        data = self._block.data[self._offset : self._offset + size]
        self._offset += len(data)
        while len(data) < size:
            self._image.tree.count_bytes(_METADATA_SIZE)  # or a run of tiny ones would be free
            self._block = self._image.metadata_block(self._block.next_at)
            more = self._block.data[: size - len(data)]
            data, self._offset = data + more, len(more)
        return data

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def read(file: BinaryIO, tree: Tree) -> None:
    image = _Image(file, tree)
    pending, first_paths = [_Member("", image.header.root)], dict[int, str]()
    while pending:
        member = pending.pop()
        inode = _Metadata(image, image.header.inodes + (member.inode >> 16), member.inode & 0xFFFF)
        (kind,) = inode.fields("<H14x")
        is_new = member.inode not in first_paths
        first_path = first_paths.setdefault(member.inode, member.path)
        if kind in (_FOLDER, _LARGE_FOLDER):
            if not is_new:
                raise FormatError("it is a squashfs image whose folders form a loop")
            pending += reversed(list(_listing(image, inode, kind, member.path)))
        elif not member.path:
            raise _damaged("root")
        elif kind in (_LINK, _LARGE_LINK):
            (size,) = inode.fields("<4xI")
            limits.PACKED_PATH.check(size)
            tree.add_link(member.path, os.fsdecode(inode.take(size)))
        elif kind in (_FILE, _LARGE_FILE) and is_new:
            found = _file(inode, kind)
            tree.add_file(member.path, found.size, _contents(image, inode, found))
        elif kind in (_FILE, _LARGE_FILE):
            tree.add_hard_link(member.path, first_path)


def _listing(image: _Image, inode: _Metadata, kind: int, path: str) -> Iterator[_Member]:
    if kind == _FOLDER:
        start, size, offset = inode.fields("<I4xHH")
    else:
        size, start, offset = inode.fields("<4xII6xH")
    if (left := size - _DOT_ENTRIES) <= 0:
        return
    listing = _Metadata(image, image.header.listings + start, offset)
    while left > 0:
        last_entry, inode_block = listing.fields(_LISTING_HEADER)
        left -= struct.calcsize(_LISTING_HEADER)
        for _ in range(last_entry + 1):
            inode_offset, last_byte = listing.fields(_LISTING_ENTRY)
            left -= struct.calcsize(_LISTING_ENTRY) + last_byte + 1
            name = os.fsdecode(listing.take(last_byte + 1))
            if left < 0 or "/" in name or name in (".", ".."):
                raise _damaged("folder")
            image.tree.count_member()
            image.tree.count_path(inner := f"{path}/{name}")
            yield _Member(inner, inode_block << 16 | inode_offset)


def _file(inode: _Metadata, kind: int) -> _File:
    if kind == _FILE:
        start, fragment, offset, size = inode.fields("<IIII")
    else:
        start, size, fragment, offset = inode.fields("<QQ12xII4x")
    return _File(start, size, fragment, offset)


def _contents(image: _Image, inode: _Metadata, file: _File) -> Iterator[bytes]:
    """The rest of the inode has a word for each block: its size, or 0 for a hole."""
    at, block_size = file.start, image.header.block_size
    for done in range(0, file.size, block_size):
        wanted = min(block_size, file.size - done)
        if wanted < block_size and file.fragment != _NO_FRAGMENT:
            offset = file.fragment_offset
            data = image.fragment(file.fragment)[offset : offset + wanted]
        else:
            (word,) = inode.fields("<I")
            data = image.data_block(at, word) if word else bytes(wanted)
            at += word & ~_DATA_IS_PLAIN
        if len(data) != wanted:
            raise _damaged("file")
        yield data
