from libc.stdint cimport uint64_t

from unspool.walk.stepping cimport Step, Walk

# How the walk from a guessed frame turned out. The later, the better.
cdef enum Standing:
    REFUTED  # a table leads to no return address, or to a call of some other function
    UNTESTED  # it met nothing that could tell, as when the caller's file is missing
    FITTED  # it holds once the frame is moved to where a call of its function lies above
    UPHELD  # it holds as it is, and has met a call that names its callee
    ROOTED  # it holds as it is, all the way to the root, or to the caller of main

cdef struct Trial:
    uint64_t through  # a return address to look out for, or 0
    Standing standing
    int proved  # how many calls named their callee, as far as `through`
    bint passed_through
    uint64_t cfa  # of the guessed frame, or 0
    bint is_called  # the first of those calls names the guessed frame's function
    bint has_rule  # a founded one, for the guessed frame itself
    # A slot, below which a better guess would contradict this one: that of the last return address
    # if the walk was left open, and otherwise that of the guessed or fitted frame's own.
    uint64_t reach


cdef int put_on_trial(Walk *walk, const Step *below, Step *guess, Trial *trial) except -1
