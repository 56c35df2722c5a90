"""Code that a recorded process has moved to other memory at the same address, as for huge pages.

The kernel then reports an anonymous mapping where the file's code was. It reports the same when a
library has been unloaded and a JIT gets its addresses, since no record tells of `munmap`.
"""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from unspool.binary.image import Binary
from unspool.modules.module import is_generated
from unspool.sources.memory import PAGE
from unspool.walk.mappings import Mapping, clipped

_HUGE_PAGE = 1 << 21

BinaryOf = Callable[[Mapping], Binary | None]


def can_hold_moved_code(path: str) -> bool:
    return is_generated(path) or "/libhugetlbfs." in path


def _is_still_loaded(file: Mapping, new: Mapping, program: Mapping, binary_of: BinaryOf) -> bool:
    is_huge = new.start % _HUGE_PAGE == new.end % _HUGE_PAGE == 0
    if file.path == program.path or (is_huge and file.start <= new.start and new.end <= file.end):
        return True
    # The mapping has the file's own name, libz.so.1.2.13, and the program that of a link to it.
    name, binary = f"{PurePosixPath(file.path).name}.", binary_of(program)
    # The libraries that are loaded with the program are never unloaded.
    needed = binary.needed_libraries if binary else ()
    return any(name.startswith(f"{PurePosixPath(each).name}.") for each in needed)


def code_under(
    new: Mapping, file: Mapping, program: Mapping, binary_of: BinaryOf
) -> Iterator[Mapping]:
    """The code of `file` that is still there, though `new` has been mapped over it."""
    if _is_still_loaded(file, new, program, binary_of) and (binary := binary_of(file)):
        for segment in binary.code_segments:
            start = file.start + segment.offset - file.offset
            start, end = max(start, new.start), min(start + segment.file_size, new.end)
            if (piece := clipped(file, start, end)).start < piece.end:
                yield piece


def code_beside(anonymous: Mapping, file: Mapping, binary_of: BinaryOf) -> Iterator[Mapping]:
    """For a move before the recording began: by where `file`, another segment, puts the code."""
    if not (binary := binary_of(file)):
        return
    for other in binary.elf.loads:
        if other.offset & -PAGE <= file.offset < other.offset + other.file_size:
            bias = file.start - file.offset + other.offset - other.address
            for code in binary.code_segments:
                start, end = bias + code.address, bias + code.address + code.file_size
                if start & -PAGE <= anonymous.start and anonymous.end <= end + PAGE - 1 & -PAGE:
                    whole = Mapping(start, end, code.offset, file.path, file.build_id)
                    if (piece := clipped(whole, anonymous.start, anonymous.end)).start < piece.end:
                        yield piece
