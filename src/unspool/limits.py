"""How much an input may ask of unspool. docs/limits.md has what happens past each limit."""

from typing import NamedTuple

from unspool.errors import FormatError


class PastLimit(FormatError):
    """Unlike damage, it costs the whole input."""


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, count: int) -> None:
        if count > self.most:
            raise PastLimit(f"it is past the limit of {self.most:,} {self.what}")


EVENTS = Limit(1 << 14, "events")
EVENT_IDS = Limit(1 << 22, "event ids")
HEADER_PART = Limit(1 << 26, "bytes in one part of its header")
INFLATED_RATIO = Limit(1 << 14, "bytes for each compressed byte")
RECORD_RATIO = Limit(4, "records for each compressed byte")

THREADS = Limit(100_000, "threads")
MODULES = Limit(10_000, "modules")
SEGMENTS = Limit(1 << 20, "segments")
NOTES = Limit(1 << 20, "notes")
NOTE_BYTES = Limit(1 << 28, "bytes of notes")
STREAMS = Limit(1 << 16, "streams")
STREAM_BYTES = Limit(1 << 26, "bytes in one stream")
UNPACKED_DUMP = Limit(1 << 35, "bytes once decompressed")

PYTHON_DEPTH = Limit(100_000, "Python frames in one thread")
PYTHON_FRAMES = Limit(1 << 20, "Python frames that are read in one process")
PYTHON_LINE_TABLES = Limit(1 << 25, "bytes of Python's line tables")
PYTHON_NAME = Limit(1 << 10, "characters in the name of a Python function or file")
MESSAGE = Limit(1 << 12, "bytes in a message or a command line")

REPLY = Limit(1 << 20, "bytes in one packet")
REGISTERS = Limit(1 << 16, "registers")
TRANSFER = Limit(1 << 24, "bytes in one object")

BANNER = Limit(1 << 20, "bytes before the shell's answer")
BOARD_BACKLOG = Limit(1 << 29, "bytes are waiting to be unwound")
FETCHED_FILE = Limit(1 << 31, "bytes in one file")
KALLSYMS = Limit(1 << 28, "bytes of kernel names")
COPIED_STACKS = Limit(1 << 30, "bytes of stacks")

SECTIONS = Limit(1 << 20, "sections")
SYMBOLS = Limit(1 << 22, "symbols or relocations")
UNPACKED_SECTION = Limit(1 << 29, "bytes once decompressed")
MINI_DEBUG_INFO = Limit(1 << 28, "bytes once decompressed")
SOURCE_FILE = Limit(1 << 26, "bytes in one source file")
SYMBOL_FILE = Limit(1 << 31, "bytes")
DEMANGLED_NAME = Limit(1 << 16, "characters in one name")
LISTED_FUNCTION = Limit(1 << 20, "bytes that are listed")

FOLDED_LINE = Limit(1 << 26, "characters in one line")
FOLDED_DEPTH = Limit(1 << 20, "frames in one stack")
GZIPPED_TEXT = Limit(1 << 29, "characters once decompressed")
GZIPPED_LINES = Limit(1 << 21, "lines once decompressed")
PPROF_BYTES = Limit(1 << 28, "bytes in a pprof profile")
PPROF_FIELDS = Limit(1 << 23, "fields")
PPROF_ENTRIES = Limit(1 << 20, "entries in one table")
PPROF_VALUES = Limit(1 << 21, "values")
PPROF_TOTAL = Limit((1 << 64) - 1, "in the total of one sample type")
PPROF_FRAMES = Limit(1 << 25, "frames in all its samples")
PPROF_DEPTH = Limit(1 << 16, "frames in one sample")
PPROF_TEXT = Limit(1 << 29, "characters in the names and paths of its locations")
PPROF_STACK_TEXT = Limit(1 << 26, "characters in the names of one sample")
STORED_STACKS = Limit(1 << 29, "bytes of stacks once decompressed")
MANIFEST = Limit(1 << 26, "bytes in its manifest")

PACKED_BYTES = Limit(1 << 35, "bytes once decompressed")
PACKED_MEMBERS = Limit(1 << 20, "members")
PACKED_DEPTH = Limit(128, "levels of folders")
PACKED_PATH = Limit(1 << 11, "characters in one path")
PACKED_PATHS = Limit(1 << 27, "characters in the paths and links that are followed")
TAR_HEADERS = Limit(1 << 17, "bytes in the headers of one member")
