from mmap import mmap

class Ring:
    def __init__(self, memory: mmap, page: int) -> None: ...
    def unread(self) -> list[memoryview]:
        """Whole records, in two pieces if they wrap. They hold until they are released."""
    def release(self, count: int) -> None:
        """Gives this many bytes back to the kernel."""
