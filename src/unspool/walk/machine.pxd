from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t

from unspool.native.reader cimport Reader

cdef enum:
    SLOTS = 40
    DWARF_NUMBERS = 128
    AT_CFA = -1  # bases of a Location, as in rule.py
    BY_EXPRESSION = -2

cdef enum Outcome:
    OK
    NO_REGISTER  # the Rule names one whose value is unknown
    NO_MEMORY
    BAD  # a malformed expression, or a result that fails the checks

cdef struct Registers:
    uint64_t known  # a bit a slot
    bint loose  # the stack pointer is only a lower bound
    uint64_t values[SLOTS]

cdef struct Machine:
    int word, slots
    bint big
    uint64_t mask  # of a word
    int sp, pc, link, link_copy, status, frame_pointer  # slots; -1 for none
    int record  # the slot that leads to the next frame record, for the kernel
    int chain_extra  # entries of the kernel's chain, after the pc, that come from no record
    uint64_t preserved  # a bit a slot
    uint64_t unsaved  # likewise, those that a sample of a system call lacks
    uint64_t thumb_flag  # in the status register
    # Bit 0 of a code pointer chooses the instruction set. With no `status`, so does the pc's.
    bint has_modes
    bint signs, saves_below_sp
    signed char dwarf_slots[DWARF_NUMBERS]

cdef struct Memory:
    Reader copy  # of the stack
    uint64_t start  # its address
    bint cut  # it ends because it was full, not because the stack does
    PyObject *source  # a Source for what the copy lacks, or NULL
    uint64_t missed  # the last address that could not be read

cdef struct Frame:
    # What a Location or an expression is evaluated in.
    const Machine *machine
    const Registers *registers
    Memory *memory
    uint64_t cfa
    bint has_cfa
    uint64_t bias  # run-time address minus address in the file

cdef struct Where:
    # A rule.Location.
    int base
    bint load
    uint64_t offset, addend
    const uint8_t *expression
    uint64_t expression_size


cdef class Source:
    cdef object read, error


cdef Machine describe(arch) except *
cdef Where compile_location(location) except *
cdef Outcome load(Frame *frame, uint64_t address, int size, uint64_t *value) noexcept
cdef Outcome evaluate(Frame *frame, const Where *where, uint64_t *value) noexcept
