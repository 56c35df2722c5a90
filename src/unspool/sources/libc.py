"""The C library's functions that Python lacks, or that some of its builds do."""

import ctypes
import os

_LIBRARY = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


def call(name: str, *arguments: int | ctypes.Array[ctypes.c_char]) -> int:
    """Numbers are passed as longs. Raises OSError."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBRARY, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memory_file(name: str) -> int:
    return call("memfd_create", ctypes.create_string_buffer(name.encode()), _MFD_CLOEXEC)
