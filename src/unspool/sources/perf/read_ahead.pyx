"""Reads a file on another core.

A thread of Python would wait for the GIL between any two reads, and so be idle while we unwind.
The file is not mapped, since one that is cut short would then end the process with SIGBUS.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t
from posix.unistd cimport pread

import os

from unspool.background import start_thread

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *, int shared, unsigned value)
    int sem_post(sem_t *)
    int sem_wait(sem_t *)

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject *)

cdef enum:
    CHUNK = 1 << 20
    AHEAD = 4  # chunks
    MOST_RECENT = 32

cdef struct Read:
    char *to
    int64_t offset, size, done
    int error


cdef void perform(int descriptor, Read *read) noexcept nogil:
    cdef int64_t count = 1, left
    while read.done < read.size and count and not read.error:
        left = read.size - read.done
        count = pread(descriptor, read.to + read.done, left, read.offset + read.done)
        if count >= 0:
            read.done += count
        elif errno != EINTR:
            read.error = errno


@cython.final
cdef class Ring:
    """Reads that are asked for, performed and taken in one order. The thread keeps it alive."""

    cdef int descriptor
    cdef Read reads[AHEAD]
    cdef list buffers  # by place in `reads`
    cdef list recent  # whole buffers, to be filled again once nothing else refers to them
    cdef sem_t asked, performed
    cdef bint closed

    def __cinit__(self, int descriptor):
        self.descriptor, self.buffers, self.recent = descriptor, [None] * AHEAD, []
        sem_init(&self.asked, False, 0)
        sem_init(&self.performed, False, 0)

    def serve(self):
        cdef int place = 0
        with nogil:
            while True:
                while sem_wait(&self.asked):  # interrupted
                    pass
                if self.closed:
                    break
                perform(self.descriptor, self.reads + place)
                sem_post(&self.performed)
                place = (place + 1) % AHEAD

    cdef bytes _buffer(self, int64_t size):
        """A new one would cost a fault for each of its pages."""
        cdef Py_ssize_t n
        if size < CHUNK:
            return PyBytes_FromStringAndSize(NULL, size)
        for n in range(len(self.recent)):
            if references(PyList_GET_ITEM(self.recent, n)) == 1:
                return self.recent[n]
        self.recent = [*self.recent[1 - MOST_RECENT:], PyBytes_FromStringAndSize(NULL, size)]
        return self.recent[-1]

    cdef int ask(self, int place, int64_t offset, int64_t size) except -1:
        self.buffers[place] = buffer = self._buffer(size)
        self.reads[place] = Read(PyBytes_AS_STRING(buffer), offset, size, 0, 0)
        return sem_post(&self.asked)

    cdef bytes take(self, int place):
        cdef bint interrupted = True
        while interrupted:
            PyErr_CheckSignals()
            with nogil:
                interrupted = sem_wait(&self.performed)
        if error := self.reads[place].error:
            raise OSError(error, os.strerror(error))
        return self.buffers[place][:self.reads[place].done]

    cdef void close(self) noexcept:
        self.closed = True
        sem_post(&self.asked)


def chunks(int descriptor, int64_t start, int64_t size):
    cdef Ring ring = Ring(descriptor)
    cdef int64_t asked = 0, taken = 0, count = (size + CHUNK - 1) // CHUNK
    start_thread(ring.serve)
    try:
        while taken < count:
            while asked < min(taken + AHEAD, count):
                ring.ask(asked % AHEAD, start + asked * CHUNK, min(size - asked * CHUNK, CHUNK))
                asked += 1
            chunk, taken = ring.take(taken % AHEAD), taken + 1
            yield chunk
            if len(chunk) < CHUNK:
                break
    finally:
        ring.close()
