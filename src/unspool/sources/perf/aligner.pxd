from libc.stdint cimport uint32_t, uint64_t

from unspool.walk.machine cimport Memory, Registers
from unspool.walk.space cimport AddressSpace
from unspool.walk.walker cimport Walker


cdef class Aligner:
    cdef Walker walker
    cdef dict changes, traps, system_calls  # the answers of instructions.py, by site

    cdef int walk_after(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int walk_in_trap(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef uint64_t after_call(self, AddressSpace space, uint64_t call) except? 0
    cdef object _ask(self, dict answers, question, AddressSpace space, uint64_t pc)
    cdef int _sound_steps(self, int leaf) except -1
