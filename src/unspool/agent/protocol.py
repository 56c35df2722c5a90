"""What the workstation and `unspool-agent serve` say to each other.

The agent is always the workstation's own build, so nothing here is stored or has to stay the same.
Numbers are in the board's byte order. c/link.h has the same structures.
"""

from enum import IntEnum

GREETING = b"unspool-agent is here\n"  # the last text; messages follow
LARGEST_MESSAGE = 1 << 19  # before compression
LARGEST_REQUEST = 1 << 18
# Each side gives the other up when it has heard nothing for this long, and so never stays silent.
SILENCE_SECONDS = 60


class Request(IntEnum):
    """To the agent: a kind and a size of 32 bits each, and then that many bytes."""

    ALIVE = 0
    RECORD = 1  # the arguments of `unspool-agent record`, each ending in a NUL. Answer: READY
    START = 2
    STOP = 3  # a signal's number, for the command
    READ = 4  # an offset, a size, whether to follow a link, a path. Answer: DATA, then DONE
    THREADS = 5  # a pid. Answer: a THREAD for each, then DONE


class Message(IntEnum):
    """From the agent: a kind, a size and a compressed size of 32 bits each, then a block of LZ4."""

    ALIVE = 0
    REFUSAL = 1  # its last words: a cause, "; " and what to do
    NOTICE = 2  # a line for the summary
    RECORDS = 3  # whole records of perf's. Before READY, the header of a pipe
    PINNED = 4  # a file that it holds open
    READY = 5
    OUTPUT = 6  # of the command
    ERRORS = 7
    ENDED = 8  # the command's exit status. There are no more records
    DATA = 9
    THREAD = 10
    DONE = 11  # an errno or 0, and the file's size and time
