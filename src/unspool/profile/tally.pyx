"""Sums samples by event, thread and stack."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from unspool.native.pairs cimport Pair, PairSet
from unspool.profile.stacks cimport StackTree

cdef enum:  # in a Sample
    PID = 0
    TID = 1
    COMM = 2
    EVENT = 5
    PERIOD = 6
    STACK = 7

cdef enum:  # in a Frame
    KIND = 1
    FUNCTION = 3
    MODULE = 7
    MODULE_ADDRESS = 9
    FUNCTION_ADDRESS = 10


@cython.final
cdef class Tally:
    cdef StackTree stacks
    cdef PairSet numbers  # of (label, stack)
    cdef dict labels  # by (event, pid, tid, comm)
    cdef list counts, periods  # by number

    def __cinit__(self, StackTree stacks not None):
        self.stacks, self.numbers, self.labels = stacks, PairSet(), {}
        self.counts, self.periods = [], []

    def add(self, list samples not None):
        cdef uint64_t label = 0
        cdef int64_t number
        cdef tuple sample
        event = pid = tid = comm = None
        for each in samples:
            sample = <tuple>each
            same_task = sample[PID] == pid and sample[TID] == tid and sample[COMM] is comm
            if not same_task or sample[EVENT] is not event:
                event, pid, tid, comm = sample[EVENT], sample[PID], sample[TID], sample[COMM]
                label = self.labels.setdefault((event, pid, tid, comm), len(self.labels))
            number = self.numbers.number(label, sample[STACK])
            if number == len(self.counts):
                self.counts.append(1)
                self.periods.append(sample[PERIOD])
            else:
                self.counts[number] += 1
                self.periods[number] += sample[PERIOD]

    def endings(self):
        cdef dict counts = {}
        cdef int64_t n
        for n in range(self.numbers.count):
            ending = self.stacks.ending(self.numbers.pairs[n].second)
            counts[ending] = counts.get(ending, 0) + self.counts[n]
        return counts

    def by_thread(self, bint by_period):
        cdef list weights = [{} for _ in self.labels], amounts = self._amounts(by_period)
        cdef int64_t n
        for n in range(self.numbers.count):
            weights[self.numbers.pairs[n].first][self.numbers.pairs[n].second] = amounts[n]
        return dict(zip(self.labels, weights))

    cdef list _amounts(self, bint by_period):
        return self.periods if by_period else self.counts

    def joined(self, list pieces not None, bint by_period, leaves=None):
        cdef dict sums = {}, weights
        cdef list labels = [label[::3] for label in self.labels], amounts = self._amounts(by_period)
        cdef Pair pair
        cdef int64_t n
        for n in range(self.numbers.count):
            pair = self.numbers.pairs[n]
            packed, end = self.stacks.joined(pair.second, pieces)
            if leaves is not None:
                packed = leaves(labels[pair.first][0], pair.second, packed)
            if (weights := sums.get(key := (labels[pair.first], end))) is None:
                weights = sums[key] = {}
            weights[packed] = weights.get(packed, 0) + amounts[n]
        return [(*label, end, weights) for (label, end), weights in sums.items()]


def by_function(frames_of, int64_t count, spell):
    cdef dict known = {}
    cdef list steps = [], pieces
    cdef tuple frame
    cdef int64_t step
    for step in range(count):
        pieces = []
        for each in reversed(frames_of(step)):
            frame = <tuple>each
            name = frame[FUNCTION] or frame[FUNCTION_ADDRESS] or (frame[KIND], frame[MODULE_ADDRESS])
            if (piece := known.get(key := (name, frame[MODULE]))) is None:
                piece = known[key] = spell(each)
            pieces.append(piece)
        steps.append(pieces[0] if len(pieces) == 1 else b"".join(pieces))
    return steps
