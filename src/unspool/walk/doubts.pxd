from unspool.walk.search cimport Search
from unspool.walk.stepping cimport Step, Walk
from unspool.walk.trial cimport Trial


cdef bint is_accounted_for(Walk *walk, const Search *search, const Step *step) except -1
cdef bint is_doubtful(
    Walk *walk, const Search *search, const Step *step, const Trial *trial
) except -1
