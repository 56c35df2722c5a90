"""Interns stacks in a tree, so that a stack is one number and shares its callers' storage."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset
from libc.stdint cimport uint64_t

from unspool.native.pairs cimport Pair, resized

from unspool.frames import End

cdef tuple ENDS = tuple(End)


@cython.final
cdef class StackTree:
    """A node is (its parent + 1, its step). A root is (0, the End that its stacks share)."""

    def __cinit__(self):
        self.nodes = PairSet()

    def __dealloc__(self):
        free(self.latest)

    cdef int64_t root(self, int end) except -1:
        return self._node(0, end)

    cdef int64_t child(self, uint32_t parent, uint32_t step) except -1:
        """Samples mostly retrace recent ones, so each node remembers the child last asked for."""
        cdef uint64_t latest = self.latest[parent]
        if latest >> 32 != step + 1:
            latest = <uint64_t>(step + 1) << 32 | self._node(parent + 1, step)
            self.latest[parent] = latest
        return <uint32_t>latest

    cdef int64_t _node(self, uint64_t parent, uint64_t step) except -1:
        cdef int64_t node = self.nodes.number(parent, step)
        if node == self.room:
            self.latest = <uint64_t *>resized(self.latest, (2 * node + 1024) * sizeof(uint64_t))
            memset(self.latest + node, 0, (node + 1024) * sizeof(uint64_t))
            self.room = 2 * node + 1024
        return node

    cdef int _check(self, uint32_t stack) except -1:
        if stack >= self.nodes.count:
            raise IndexError(stack)
        return 0

    def steps(self, uint32_t stack):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        steps = []
        while node.first:
            steps.append(node.second)
            node = self.nodes.pairs[node.first - 1]
        return steps, ENDS[node.second]

    def joined(self, uint32_t stack, list pieces not None):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        cdef list found = []
        while node.first:
            found.append(pieces[node.second])
            node = self.nodes.pairs[node.first - 1]
        found.reverse()
        return b"".join(found), ENDS[node.second]

    def step_count(self):
        cdef uint64_t count = 0
        cdef uint32_t n
        for n in range(self.nodes.count):
            if self.nodes.pairs[n].first:
                count = max(count, self.nodes.pairs[n].second + 1)
        return count

    def ending(self, uint32_t stack):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        cdef int64_t last = -1
        while node.first:
            last = node.second
            node = self.nodes.pairs[node.first - 1]
        return ENDS[node.second], None if last < 0 else last
