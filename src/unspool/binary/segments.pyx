"""Reads a file's loadable segments by address. Each new place has a page read around it."""

from libc.stdint cimport uint64_t

from unspool.native.address_map cimport as_address
from unspool.native.arena cimport Arena

cdef enum:
    BLOCK = 4096  # a read of up to this many bytes is served from blocks that are kept
    BLOCKS_KEPT = 1024
    LONGEST_KEPT = 1 << 18  # bytes of the latest larger read


cdef struct Load:
    uint64_t address, offset, file_size, memory_size
    bint executable


cdef class Segments:
    cdef object _elf
    cdef list _segments
    cdef Load *_loads  # the same, for compiled code
    cdef Py_ssize_t _count
    cdef Arena _arena
    cdef dict _blocks
    cdef bytes _latest  # as a rule one function, parts of which are read next
    cdef uint64_t _latest_offset

    def __init__(self, elf):
        self._elf, self._segments, self._blocks, self._arena = elf, list(elf.loads), {}, Arena()
        self._loads = <Load *>self._arena.take(len(self._segments) * sizeof(Load))
        for n, s in enumerate(self._segments):
            self._loads[n] = Load(s.address, s.offset, s.file_size, s.memory_size, s.executable)
        self._count, self._latest = len(self._segments), b""

    cdef const Load *_around(self, address) noexcept:
        cdef uint64_t wanted
        cdef Py_ssize_t n
        if as_address(address, &wanted):
            for n in range(self._count):
                if wanted - self._loads[n].address < self._loads[n].memory_size:
                    return &self._loads[n]
        return NULL

    def code_address(self, offset):
        cdef uint64_t wanted
        cdef Load load
        if as_address(offset, &wanted):
            for load in self._loads[: self._count]:
                if load.executable and load.offset <= wanted:
                    if wanted - load.offset < load.memory_size:
                        return load.address + (wanted - load.offset)
        return None

    def segment_at(self, address):
        cdef const Load *load = self._around(address)
        return self._segments[load - self._loads] if load else None

    def is_code(self, address):
        cdef const Load *load = self._around(address)
        return load != NULL and load.executable

    cpdef bytes read(self, address, size):
        cdef const Load *load = self._around(address)
        if load == NULL or size <= 0:
            return b""
        cdef uint64_t skip = <uint64_t>address - load.address, count
        cdef uint64_t offset = load.offset + skip
        if skip >= load.file_size or offset < skip:
            return b""
        if not as_address(size, &count) or count > load.file_size - skip:
            count = load.file_size - skip
        cdef uint64_t at = offset - self._latest_offset, kept = len(self._latest)
        if offset >= self._latest_offset and at < kept and count <= kept - at:
            return self._latest[at : at + count]
        if count > BLOCK:
            data = self._elf.read(offset, count)
            if count <= LONGEST_KEPT:
                self._latest, self._latest_offset = data, offset
            return data
        at = offset % BLOCK
        cdef bytes first = self._block(offset // BLOCK)[at : at + count]
        if at + count <= BLOCK:
            return first
        return first + self._block(offset // BLOCK + 1)[: at + count - BLOCK]

    cdef bytes _block(self, number):
        block = self._blocks.get(number)
        if block is None:
            if len(self._blocks) >= BLOCKS_KEPT:
                self._blocks.clear()
            block = self._blocks[number] = self._elf.read(number * BLOCK, BLOCK)
        return block

    def read_before(self, address, Py_ssize_t size):
        cdef const Load *load = self._around(address - 1)
        cdef bytes data = b""
        if load != NULL and size > 0:
            count = min(<uint64_t>size, <uint64_t>address - load.address)
            data = self.read(address - count, count)
        return data if len(data) == size else data.rjust(size, b"\0")
