from array import array

def json_indexes(indexes: array[int]) -> bytes:
    """Of an array of type "i". A negative index is null."""

def json_milliseconds(times: array[int], start: int) -> bytes:
    """Of an array of type "Q", in nanoseconds: each time since `start`, to a microsecond."""
