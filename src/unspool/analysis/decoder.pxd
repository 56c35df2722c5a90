from libc.stdint cimport uint8_t, uint64_t

from unspool.arch.effects cimport Decoded, Effects, InstructionDecoder
from unspool.native.reader cimport Reader


# Of a GOT that code reaches by a register. All 0 if there is none, or more than one.
cdef struct GotBounds:
    uint64_t pointer, start, end


cdef class Decoder:
    cdef readonly object arch
    cdef GotBounds got
    cdef InstructionDecoder _instruction_set
    cdef object _read
    cdef dict _instructions
    cdef uint64_t code_mask

    cdef const Decoded *decode(self, Effects effects, uint64_t pointer) except? NULL
    cdef Decoded *_decode_from(self, Effects effects, Reader code, uint64_t pointer) except? NULL
    cdef bint fixed_word(self, uint64_t address, uint64_t *word) except -1


cdef struct Segment:
    uint64_t address, file_size, memory_size
    bint executable, writable


cdef class FileDecoder(Decoder):
    cdef object _binary, _starts, _switch
    cdef Segment *_segments
    cdef int _segment_count, _word, _alignment
    cdef bint _big
    cdef dict _blocks
    cdef bytes _block  # the latest that held code
    cdef uint64_t _block_start, _block_end
    cdef uint64_t _constants_start, _constants_end  # words of data that only the loader changes

    cdef bytes _block_at(self, const Segment *segment, uint64_t address, uint64_t *start)
    cdef Reader _code_at(self, uint64_t address) except *
    cdef bint _enters_next_function(self, const Decoded *decoded, uint64_t resume) except -1
    cdef int _add_cases(self, Effects effects, Decoded *jump, uint64_t pointer) except -1
