"""What the workstation and `unspool-agent serve` say to each other.

The agent is always the workstation's own build, so nothing here is stored or has to stay the same.
Numbers are in the board's byte order. c/link.h has the same structures.
"""

from enum import IntEnum

GREETING = b"unspool-agent is here\n"  # the last text; messages follow
LARGEST_MESSAGE = 1 << 19  # before compression
LARGEST_REQUEST = 1 << 18
OUTPUT_WINDOW = 1 << 18  # bytes of a command's output that may be under way
# Each side gives the other up when it has heard nothing for this long, and so never stays silent.
SILENCE_SECONDS = 60


class Request(IntEnum):
    """To the agent: a kind and a size of 32 bits each, and then that many bytes."""

    ALIVE = 0
    RECORD = 1  # the arguments of `unspool-agent record`, each ending in a NUL
    START = 2
    STOP = 3  # a signal's number, for the command
    READ = 4  # an offset, a size, whether to follow a link, a path. Each PART is a piece of it
    THREADS = 5  # a pid. Each PART is a thread
    WRITTEN = 6  # of OUTPUT or ERRORS: the descriptor, a count of bytes, and whether that failed


class Message(IntEnum):
    """From the agent: a kind, a size and a compressed size of 32 bits each, then a block of LZ4."""

    ALIVE = 0
    REFUSAL = 1  # its last words: a cause, "; " and what to do
    NOTICE = 2  # a line for the summary
    RECORDS = 3  # whole records of perf's. The first are the header of a pipe
    PINNED = 4  # a file that it holds open
    OUTPUT = 5  # of the command
    ERRORS = 6
    ENDED = 7  # the command's exit status. There are no more records
    PART = 8  # of an answer
    DONE = 9  # the end of the answer to RECORD, READ or THREADS
