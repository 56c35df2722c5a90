"""Numbers the rows of the Firefox Profiler's frame table. It runs for each frame of each step."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint32_t

from unspool.frames import Kind

cdef object INLINE = Kind.INLINE, KERNEL = Kind.KERNEL


cdef inline object number_in(dict numbers, tuple key):
    return numbers.setdefault(key, len(numbers))


@cython.final
cdef class FrameRows:
    cdef readonly dict rows, symbols
    cdef dict _library_of, _file_of
    cdef object _user, _kernel

    def __cinit__(self, dict library_of not None, dict file_of not None, *, user, kernel):
        self.rows, self.symbols = {}, {}
        self._library_of, self._file_of = library_of, file_of
        self._user, self._kernel = user, kernel

    def of_root(self, function, category):
        return number_in(self.rows, (function, category, None, 0, None))

    def of_steps(self, list steps not None, list functions not None):
        cdef Py_ssize_t first = 0
        cdef list pieces = []
        for frames in steps:
            pieces.append(self._of_step(frames, functions, first))
            first += len(frames)
        return pieces

    cdef bytes _of_step(self, tuple frames, list functions, Py_ssize_t first):
        cdef Py_ssize_t n, count = len(frames), depth = 0
        cdef bytes piece = PyBytes_FromStringAndSize(NULL, count * sizeof(uint32_t))
        cdef uint32_t *numbers = <uint32_t *>PyBytes_AS_STRING(piece)
        cdef object symbol = None
        for n in reversed(range(count)):
            frame, function = frames[n], functions[first + n]
            kind = frame.kind
            if kind is INLINE:
                depth += 1
            else:
                depth, symbol = 0, self._symbol(frame, function)
            line = frame.line
            if line is not None and frame.file != self._file_of.get(function):
                line = None
            category = self._kernel if kind is KERNEL else self._user
            numbers[count - 1 - n] = number_in(self.rows, (function, category, line, depth, symbol))
        return piece

    cdef object _symbol(self, frame, function):
        if (library := self._library_of.get(function)) is None:
            return None
        start = (frame.function_address or 0) & 0x7FFF_FFFF
        return number_in(self.symbols, (library, start, function))
