"""The executable mappings of one process at one moment, in the form that the loop searches."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcpy

from unspool.native.pairs cimport resized
from unspool.walk.machine cimport describe

cdef uint32_t made = 0
cdef dict machines = {}  # the bytes of each Arch's Machine


@cython.final
cdef class AddressSpace:
    def __cinit__(self, arch, tuple mappings, module_of):
        global made
        self.serial = made = made + 1
        self.arch, self.mappings, self.module_of = arch, mappings, module_of
        if arch not in machines:
            self.machine = describe(arch)
            machines[arch] = (<char *>&self.machine)[:sizeof(self.machine)]
        memcpy(&self.machine, <char *><bytes>machines[arch], sizeof(self.machine))
        self.ranges = <Range *>resized(NULL, len(mappings) * sizeof(Range))
        for mapping in mappings:
            offset = mapping.offset & 0xFFFFFFFFFFFFFFFF
            self.ranges[self.count] = Range(mapping.start, mapping.end, offset, 0)
            self.count += 1
            self.top = mapping.end

    def __dealloc__(self):
        free(self.ranges)

    cdef Range *find(self, uint64_t address) noexcept:
        cdef Py_ssize_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) // 2
            if address < self.ranges[middle].start:
                high = middle
            elif address >= self.ranges[middle].end:
                low = middle + 1
            else:
                return self.ranges + middle
        return NULL

    cdef object module_at(self, Range *mapped):
        """Asked when a walk first gets there, before the range's offset is used."""
        return self.module_of(self.mappings[mapped - self.ranges], self.arch)
