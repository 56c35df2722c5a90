"""The executable mappings of one process at one moment, in the form that the loop searches."""

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport resized
from unspool.walk.machine cimport describe

from unspool.walk.mappings import MappingTable

cdef uint32_t made = 0
cdef dict machines = {}  # the bytes of each Arch's Machine


cdef Range *ranges_of(tuple block) noexcept:
    cdef Range *ranges = <Range *>malloc(len(block) * sizeof(Range))
    cdef Py_ssize_t n
    for n in range(len(block) if ranges != NULL else 0):
        mapping = block[n]
        ranges[n] = Range(mapping.start, mapping.end, 0, 0, <PyObject *>mapping)
    return ranges


@cython.final
cdef class AddressSpace:
    """Cheap to make, since a process that keeps mapping code needs a new one for each sample."""

    def __cinit__(self, arch, mappings, module_of):
        global made
        self.serial = made = made + 1
        self.arch, self.mappings, self.module_of = arch, mappings, module_of
        if arch not in machines:
            self.machine = describe(arch)
            machines[arch] = (<char *>&self.machine)[:sizeof(self.machine)]
        memcpy(&self.machine, <char *><bytes>machines[arch], sizeof(self.machine))
        table = MappingTable.of(mappings)
        self.blocks, self.ends = table.blocks, table.ends
        self.top = self.ends[-1] if self.ends else 0
        self.ranges = <Range **>resized(NULL, len(self.blocks) * sizeof(Range *))
        self.block_count = len(self.blocks)
        memset(self.ranges, 0, self.block_count * sizeof(Range *))

    def __dealloc__(self):
        for n in range(self.block_count):
            free(self.ranges[n])
        free(self.ranges)

    cdef Range *find(self, uint64_t address) noexcept:
        cdef Py_ssize_t low = 0, high = self.block_count - 1, middle
        if address >= self.top:
            return NULL
        while low < high:
            middle = (low + high) // 2
            if address < <uint64_t>self.ends[middle]:
                high = middle
            else:
                low = middle + 1
        if self.ranges[low] == NULL:
            self.ranges[low] = ranges_of(<tuple>self.blocks[low])
        cdef Range *ranges = self.ranges[low]
        low, high = 0, len(<tuple>self.blocks[low]) if ranges != NULL else 0
        while low < high:
            middle = (low + high) // 2
            if address < ranges[middle].start:
                high = middle
            elif address >= ranges[middle].end:
                low = middle + 1
            else:
                return ranges + middle
        return NULL

    cdef object module_at(self, Range *mapped):
        """Asked when a walk first gets there, before the range's offset is used."""
        mapping = <object>mapped.mapping
        module = self.module_of(mapping, self.arch)
        offset = module.offset_of(mapping.start, mapping.offset, mapping.end - mapping.start)
        mapped.offset = offset & 0xFFFFFFFFFFFFFFFF
        return module
