"""Sums samples by task and stack."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport PairSet, resized
from unspool.profile.samples cimport Sample, have_one_task
from unspool.profile.stacks cimport StackTree

cdef struct Sum:
    uint32_t task, stack
    uint64_t count, period


@cython.final
cdef class Tally:
    cdef StackTree stacks
    cdef dict tasks  # their numbers
    cdef PairSet numbers  # of (task, stack)
    cdef Sum *sums  # by number
    cdef dict carried  # by number: the part of its period that does not fit in a Sum
    cdef uint32_t *first_sum  # by stack: a number + 1, or 0
    cdef uint64_t sum_room, stack_room

    def __cinit__(self, StackTree stacks not None):
        self.stacks, self.tasks, self.numbers, self.carried = stacks, {}, PairSet(), {}

    def __dealloc__(self):
        free(self.sums)
        free(self.first_sum)

    def add(self, list samples not None):
        cdef Sample sample, last = None
        cdef uint32_t task = 0, number
        cdef uint64_t period
        for sample in samples:
            if last is None or not have_one_task(sample, last):
                last, task = sample, self._task(sample)
            number = self._number(task, sample.stack)
            self.sums[number].count += 1
            try:
                period = sample.period
                if period <= ~self.sums[number].period:
                    self.sums[number].period += period
                    continue
            except OverflowError:
                pass
            self.carried[number] = self.carried.get(number, 0) + sample.period

    cdef uint32_t _task(self, Sample sample) except? 0:
        number = self.tasks.get((sample.event, sample.pid, sample.tid, sample.comm))
        return self.tasks.setdefault(sample.task, len(self.tasks)) if number is None else number

    cdef int64_t _number(self, uint32_t task, uint32_t stack) except -1:
        """Most stacks are of one task only, whose Sum then needs no place in the hash table."""
        cdef uint64_t room, count = self.numbers.count
        cdef uint32_t number
        if stack >= self.stack_room:
            self.stacks._check(stack)
            room = 2 * <uint64_t>stack + 1024
            self.first_sum = <uint32_t *>resized(self.first_sum, room * sizeof(uint32_t))
            memset(self.first_sum + self.stack_room, 0, (room - self.stack_room) * sizeof(uint32_t))
            self.stack_room = room
        if count == self.sum_room:
            self.sums = <Sum *>resized(self.sums, (2 * count + 1024) * sizeof(Sum))
            self.sum_room = 2 * count + 1024
        if not self.first_sum[stack]:
            number = self.numbers.unlisted(task, stack)
            self.first_sum[stack] = number + 1
        elif self.sums[self.first_sum[stack] - 1].task == task:
            return self.first_sum[stack] - 1
        else:
            number = self.numbers.number(task, stack)
        if number == count:
            self.sums[number] = Sum(task, stack, 0, 0)
        return number

    cdef object _weight(self, uint32_t number, bint by_period):
        if not by_period:
            return self.sums[number].count
        return self.carried.get(number, 0) + self.sums[number].period

    def endings(self):
        cdef PairSet endings = PairSet()
        cdef list counts = [], examples = []
        cdef Sum each
        for each in self.sums[:self.numbers.count]:
            self.stacks._check(each.stack)
            number = endings.number(self.stacks.links[each.stack].outermost, 0)
            if number == len(counts):
                counts.append(0)
                examples.append(each.stack)
            counts[number] += each.count
        return dict(zip(map(self.stacks.ending, examples), counts))

    def by_task(self, bint by_period):
        cdef list weights = [{} for _ in self.tasks]
        cdef uint32_t n
        for n in range(self.numbers.count):
            weights[self.sums[n].task][self.sums[n].stack] = self._weight(n, by_period)
        return dict(zip(self.tasks, weights))

    def joined(self, pieces, bint by_period, leaves=None):
        cdef dict groups = {}, weights
        cdef list events = [task.event for task in self.tasks]
        cdef list comms = [task.comm for task in self.tasks]
        cdef Sum each
        cdef uint32_t n
        for n in range(self.numbers.count):
            each = self.sums[n]
            packed, end = self.stacks.joined(each.stack, pieces)
            if leaves is not None:
                packed = leaves(events[each.task], each.stack, packed)
            if (weights := groups.get(key := (events[each.task], comms[each.task], end))) is None:
                weights = groups[key] = {}
            weights[packed] = weights.get(packed, 0) + self._weight(n, by_period)
        return groups


@cython.final
cdef class ByFunction:
    cdef dict known
    cdef object compute

    def __cinit__(self, compute):
        self.known, self.compute = {}, compute

    cpdef object of(self, frame):
        if name := frame.function:
            key = name, frame.module
        else:
            place = frame.function_address or (frame.kind, frame.module_address)
            key = place, frame.module, frame.build_id
        if (result := self.known.get(key)) is None:
            result = self.known[key] = self.compute(frame)
        return result

    def joined(self, tuple frames not None):
        cdef list pieces = [self.of(frame) for frame in reversed(frames)]
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)
