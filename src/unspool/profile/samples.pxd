from libc.stdint cimport uint32_t


cdef class Sample:
    cdef readonly object pid, tid, comm, time_ns, cpu, event, period
    cdef readonly uint32_t stack


cdef inline bint have_one_task(Sample a, Sample b) except -1:
    """A quick test, which may take two equal texts for different ones."""
    return a.event is b.event and a.comm is b.comm and a.tid == b.tid and a.pid == b.pid
