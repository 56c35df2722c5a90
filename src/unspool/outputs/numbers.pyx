"""Columns with a number for each sample or node, as JSON. `json` would make an object of each."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    LONGEST_INDEX = 11  # characters, with the comma
    LONGEST_TIME = 22


cdef inline char *put_digits(char *to, uint64_t number) noexcept:
    cdef char *end = to + 1
    cdef uint64_t rest = number // 10
    while rest:
        end, rest = end + 1, rest // 10
    cdef char *at = end
    while at != to:
        at -= 1
        at[0], number = c"0" + number % 10, number // 10
    return end


cdef inline char *put_text(char *to, const char *text, size_t size) noexcept:
    return <char *>memcpy(to, text, size) + size


cdef bytes as_list(bytes room, const char *end):
    """`room` has a comma before each item, up to `end`."""
    return b"[%b]" % room[1 : end - PyBytes_AS_STRING(room)]


def json_indexes(const int32_t[::1] indexes not None):
    cdef bytes room = PyBytes_FromStringAndSize(NULL, LONGEST_INDEX * len(indexes))
    cdef char *to = PyBytes_AS_STRING(room)
    cdef Py_ssize_t n
    for n in range(len(indexes)):
        to = put_text(to, ",", 1)
        to = put_text(to, "null", 4) if indexes[n] < 0 else put_digits(to, indexes[n])
    return as_list(room, to)


def json_milliseconds(const unsigned long long[::1] times not None, uint64_t start):
    cdef bytes room = PyBytes_FromStringAndSize(NULL, LONGEST_TIME * len(times))
    cdef char *to = PyBytes_AS_STRING(room)
    cdef uint64_t microseconds, fraction
    cdef Py_ssize_t n
    for n in range(len(times)):
        microseconds = (times[n] - start) // 1000
        to = put_text(put_digits(put_text(to, ",", 1), microseconds // 1000), ".", 1)
        fraction = microseconds % 1000
        while True:
            to, fraction = put_digits(to, fraction // 100), fraction % 100 * 10
            if not fraction:
                break
    return as_list(room, to)
