from collections.abc import Iterator

from unspool.arch.model import Arch

def branches(arch: Arch, code: bytes, start: int, calls: bool) -> Iterator[tuple[int, int]]: ...
