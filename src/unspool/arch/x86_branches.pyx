"""Searches x86 code for near calls and jumps. A large library has millions."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef enum:
    CALL = 0xE8
    JUMP = 0xE9
    REACH = 1 << 27


def branches(arch, bytes code not None, start, bint calls):
    cdef const uint8_t *data = code
    cdef Py_ssize_t at, end, size = len(code)
    cdef int32_t distance
    cdef list found = []
    for at in range(size - 4):
        if data[at] == (CALL if calls else JUMP):
            end = at + 5
        elif not calls and data[at] == 0x0F and data[at + 1] >> 4 == 8 and at + 6 <= size:
            end = at + 6
        else:
            continue
        distance = data[end - 4] | data[end - 3] << 8 | data[end - 2] << 16 | (
            <uint32_t>data[end - 1] << 24
        )
        if (distance or calls) and -REACH <= distance < REACH:
            found.append((start + at, start + (<int64_t>end + distance)))
    return iter(found)
