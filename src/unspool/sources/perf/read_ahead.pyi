from collections.abc import Iterator

def chunks(descriptor: int, start: int, size: int) -> Iterator[bytes]:
    """`size` bytes from `start` on, or as many as the file has. Both are below 2**62."""
