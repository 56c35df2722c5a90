"""Interns stacks in a tree, so that a stack is one number and shares its callers' storage."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport Pair, resized

from array import array

from unspool.frames import End

cdef tuple ENDS = tuple(End)


@cython.final
cdef class StackTree:
    """A node is (its parent + 1, its step). A root is (0, the End that its stacks share)."""

    def __cinit__(self):
        self.nodes = PairSet()

    def __dealloc__(self):
        free(self.latest)
        free(self.outermost)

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
        cdef int64_t count = self.nodes.count, node = self.nodes.number(parent, step)
        if node == self.room:
            self.latest = <uint64_t *>resized(self.latest, (2 * node + 1024) * sizeof(uint64_t))
            memset(self.latest + node, 0, (node + 1024) * sizeof(uint64_t))
            self.outermost = <uint32_t *>resized(self.outermost, (2 * node + 1024) * 4)
            self.room = 2 * node + 1024
        if node == count:
            self.step_bound = max(self.step_bound, step + 1 if parent else 0)
            under_step = parent and self.nodes.pairs[parent - 1].first
            self.outermost[node] = self.outermost[parent - 1] if under_step else node
        return node

    cdef int _check(self, uint32_t stack) except -1:
        if stack >= self.nodes.count:
            raise IndexError(stack)
        return 0

    def add(self, list steps not None, end):
        cdef int64_t node = self.root(ENDS.index(end))
        for step in reversed(steps):
            node = self.child(node, step)
        return node

    def extend(self, uint32_t stack, uint32_t step):
        self._check(stack)
        return self.child(stack, step)

    def steps(self, uint32_t stack):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        steps = []
        while node.first:
            steps.append(node.second)
            node = self.nodes.pairs[node.first - 1]
        return steps, ENDS[node.second]

    def joined(self, uint32_t stack, list pieces not None, bint innermost_first=False):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        cdef Py_ssize_t size = 0, at
        cdef bytes piece
        while node.first:
            piece = pieces[node.second]
            size, node = size + len(piece), self.nodes.pairs[node.first - 1]
        cdef bytes whole = PyBytes_FromStringAndSize(NULL, size)
        node = self.nodes.pairs[stack]
        while node.first:
            piece = pieces[node.second]
            at = len(whole) - size if innermost_first else size - len(piece)
            size, node = size - len(piece), self.nodes.pairs[node.first - 1]
            memcpy(PyBytes_AS_STRING(whole) + at, <char *>piece, len(piece))
        return whole, ENDS[node.second]

    def step_count(self):
        return self.step_bound

    def ending(self, uint32_t stack):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[self.outermost[stack]]
        if not node.first:
            return ENDS[node.second], None
        return ENDS[self.nodes.pairs[node.first - 1].second], node.second

    def excerpt(self, const uint32_t[::1] stacks not None):
        cdef uint32_t n, stack, count = 0
        cdef Pair node
        cdef uint32_t[::1] kept = array("I", [0]) * self.nodes.count  # by node: its new number + 1
        cdef uint32_t[::1] used = array("I", [0]) * self.step_count()  # by step: likewise
        for n in range(len(stacks)):
            stack = stacks[n]
            self._check(stack)
            while not kept[stack]:
                kept[stack], count = 1, count + 1
                if self.nodes.pairs[stack].first:
                    stack = self.nodes.pairs[stack].first - 1
        columns = [array("I", [0]) * size for size in (count, count, len(stacks))]
        cdef uint32_t[::1] back = columns[0], values = columns[1], renumbered = columns[2]
        steps, count = [], 0
        for n in range(self.nodes.count):
            if not kept[n]:
                continue
            node, kept[n] = self.nodes.pairs[n], count + 1
            if node.first and not used[node.second]:
                steps.append(node.second)
                used[node.second] = len(steps)
            back[count] = kept[n] - kept[node.first - 1] if node.first else 0
            values[count] = used[node.second] - 1 if node.first else node.second
            count += 1
        for n in range(len(stacks)):
            renumbered[n] = kept[stacks[n]] - 1
        return *columns, steps


def spelled(bytes packed not None, list words not None):
    cdef const uint32_t *numbers = <const uint32_t *><char *>packed
    cdef Py_ssize_t n, size = 0, count = len(packed) // 4
    cdef bytes word
    for n in range(count):
        word = words[numbers[n]]
        size += len(word)
    cdef bytes whole = PyBytes_FromStringAndSize(NULL, size)
    cdef char *to = PyBytes_AS_STRING(whole)
    for n in range(count):
        word = words[numbers[n]]
        memcpy(to, <char *>word, len(word))
        to += len(word)
    return whole
