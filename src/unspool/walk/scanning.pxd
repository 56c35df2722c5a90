from libc.stdint cimport uint64_t

from unspool.walk.compiled cimport CompiledRule
from unspool.walk.search cimport Search
from unspool.walk.stepping cimport Step, Walk
from unspool.walk.trial cimport Trial


cdef bint scan(
    Walk *walk, const Search *search, CompiledRule rule, uint64_t limit, Step *best, Trial *trial
) except -1
cdef bint scan_past_null(Walk *walk, const Search *search, CompiledRule rule, Step *best) except -1
