from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from unspool.walk.machine cimport Machine

cdef struct Range:
    uint64_t start
    uint64_t end
    uint64_t offset  # in its module; known once `module_at` has been asked
    uint32_t module  # its number in the Walker; 0 until a walk first gets there
    PyObject *mapping


cdef class AddressSpace:
    cdef readonly object arch, mappings
    cdef object module_of
    cdef Machine machine
    cdef tuple blocks, ends  # of its MappingTable
    cdef Range **ranges  # for each block; NULL until a walk first looks there
    cdef Py_ssize_t block_count
    cdef Range *latest  # where the last frame lay, as the next mostly does
    cdef uint32_t serial  # unlike its address, never another's
    cdef uint64_t top  # where the highest mapping ends; 0 if there is none

    cdef Range *find(self, uint64_t address) noexcept
    cdef object module_at(self, Range *mapped)
