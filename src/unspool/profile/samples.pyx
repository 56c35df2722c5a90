"""One sample, and many of them in columns."""

cimport cython
from cpython cimport array
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from libc.stdint cimport uint64_t

import array
from collections import namedtuple

Task = namedtuple("Task", ["event", "pid", "tid", "comm"])


@cython.final
@cython.no_gc
cdef class Sample:
    def __init__(self, pid, tid, comm, time_ns, cpu, event, period, uint32_t stack):
        self.pid, self.tid, self.comm, self.time_ns, self.cpu = pid, tid, comm, time_ns, cpu
        self.event, self.period, self.stack = event, period, stack

    def __repr__(self):
        return f"Sample(**{self.as_dict()})"

    @property
    def task(self):
        return Task(self.event, self.pid, self.tid, self.comm)

    def as_dict(self):
        return dict(
            pid=self.pid, tid=self.tid, comm=self.comm, time_ns=self.time_ns, cpu=self.cpu,
            event=self.event, period=self.period, stack=self.stack,
        )

    def replace(self, **changes):
        return Sample(**(self.as_dict() | changes))

    def with_stack(self, uint32_t stack):
        return Sample(
            self.pid, self.tid, self.comm, self.time_ns, self.cpu, self.event, self.period, stack
        )


@cython.final
cdef class Timeline:
    cdef dict numbers  # of the tasks
    cdef readonly list tasks, periods
    cdef readonly array.array task_numbers, stacks, times

    def __cinit__(self):
        self.numbers, self.tasks, self.periods = {}, [], []
        self.task_numbers, self.stacks = array.array("I"), array.array("I")
        self.times = array.array("Q")

    def __len__(self):
        return len(self.periods)

    def add(self, list samples not None):
        cdef Sample sample, last = None
        cdef uint32_t task = 0
        cdef uint64_t time
        for sample in samples:
            if last is None or not have_one_task(sample, last):
                last, task = sample, self._number(sample)
            time = 0 if sample.time_ns is None else PyLong_AsUnsignedLongLongMask(sample.time_ns)
            self._append(task, sample.stack, time, sample.period)

    cdef uint32_t _number(self, Sample sample) except? 0:
        number = self.numbers.get((sample.event, sample.pid, sample.tid, sample.comm))
        if number is None:
            self.tasks.append(task := sample.task)
            number = self.numbers[task] = len(self.numbers)
        return number

    cdef int _append(self, uint32_t task, uint32_t stack, uint64_t time, period) except -1:
        array.extend_buffer(self.task_numbers, <char *>&task, 1)
        array.extend_buffer(self.stacks, <char *>&stack, 1)
        array.extend_buffer(self.times, <char *>&time, 1)
        self.periods.append(period)
        return 0

    cdef int _append_from(self, Timeline other, Py_ssize_t n) except -1:
        period = other.periods[n]  # which checks the index
        task, stack = other.task_numbers.data.as_uints[n], other.stacks.data.as_uints[n]
        return self._append(task, stack, other.times.data.as_ulonglongs[n], period)

    cdef Timeline _empty(self):
        cdef Timeline empty = Timeline()
        empty.numbers, empty.tasks = self.numbers, self.tasks
        return empty

    def split(self, key):
        cdef Py_ssize_t n
        keys = list(map(key, self.tasks))
        cdef dict parts = {each: self._empty() for each in keys}
        cdef list part_of = [parts[each] for each in keys]
        for n in range(len(self)):
            (<Timeline>part_of[self.task_numbers.data.as_uints[n]])._append_from(self, n)
        return parts

    def time_range(self):
        cdef uint64_t first = 0, last = 0, time
        for time in self.times.data.as_ulonglongs[:len(self)]:
            if time:
                first, last = min(first or time, time), max(last, time)
        return range(first, <object>last + 1) if last else range(0)

    def in_order(self, uint64_t default_time):
        cdef unsigned long long *times = self.times.data.as_ulonglongs
        cdef bint is_sorted = True
        cdef Py_ssize_t n
        for n in range(len(self)):
            times[n] = times[n] or default_time
            is_sorted &= not n or times[n - 1] <= times[n]
        if is_sorted:
            return self
        cdef Timeline ordered = self._empty()
        for n in sorted(range(len(self)), key=self.times.__getitem__):
            ordered._append_from(self, n)
        return ordered
