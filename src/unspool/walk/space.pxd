from libc.stdint cimport uint32_t, uint64_t

from unspool.walk.machine cimport Machine

cdef struct Range:
    uint64_t start
    uint64_t end
    uint64_t offset
    uint32_t module  # its number in the Walker; 0 until a walk first gets there


cdef class AddressSpace:
    cdef readonly object arch
    cdef readonly tuple mappings
    cdef object module_of
    cdef Machine machine
    cdef Range *ranges
    cdef Range *latest  # where the last frame lay, as the next mostly does
    cdef Py_ssize_t count
    cdef uint32_t serial  # unlike its address, never another's
    cdef uint64_t top  # where the highest mapping ends; 0 if there is none

    cdef Range *find(self, uint64_t address) noexcept
    cdef object module_at(self, Range *mapped)
