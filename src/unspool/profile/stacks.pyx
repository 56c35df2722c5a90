"""Interns stacks in a tree, so that a stack is one number and shares its callers' storage."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdlib cimport free
from libc.string cimport memcpy

from unspool.native.hints cimport hint_for, mixed, new_hints, prefetch
from unspool.native.pairs cimport Pair, resized

from array import array
from collections import namedtuple

from unspool.frames import End

cdef tuple ENDS = tuple(End)

Excerpt = namedtuple("Excerpt", ["back", "values", "stacks", "steps"])


@cython.final
cdef class Pieces:
    """They lie end to end, so that joining them touches no Python object."""

    cdef bytearray data
    cdef uint64_t *starts  # by number, and one more for the end
    cdef uint64_t count, room

    def __cinit__(self, pieces=()):
        self.data, self.room = bytearray(), 64
        self.starts = <uint64_t *>resized(NULL, self.room * sizeof(uint64_t))
        self.starts[0] = 0
        self.extend(pieces)

    def __dealloc__(self):
        free(self.starts)

    def __len__(self):
        return self.count

    def extend(self, pieces):
        for piece in pieces:
            if self.count + 1 == self.room:
                self.starts = <uint64_t *>resized(self.starts, 2 * self.room * sizeof(uint64_t))
                self.room *= 2
            self.data += piece
            self.count += 1
            self.starts[self.count] = len(self.data)

    cdef inline Py_ssize_t size(self, uint64_t number) except -1:
        if number >= self.count:
            raise IndexError(number)
        return self.starts[number + 1] - self.starts[number]

    cdef inline void copy(self, uint64_t number, char *to, Py_ssize_t size) noexcept:
        cdef const char *piece = PyByteArray_AS_STRING(self.data) + self.starts[number]
        if size == 4:  # as most are, and a copy of a known size is no call
            memcpy(to, piece, 4)
        else:
            memcpy(to, piece, size)

    def joined(self, bytes packed not None):
        cdef const uint32_t *numbers = <const uint32_t *><char *>packed
        cdef Py_ssize_t n, size = 0, count = len(packed) // 4
        for n in range(count):
            size += self.size(numbers[n])
        cdef bytes whole = PyBytes_FromStringAndSize(NULL, size)
        cdef char *to = PyBytes_AS_STRING(whole)
        for n in range(count):
            size = self.size(numbers[n])
            self.copy(numbers[n], to, size)
            to += size
        return whole


@cython.final
cdef class StackTree:
    """A node is (its parent + 1, its step). A root is (0, the End that its stacks share)."""

    def __cinit__(self):
        self.nodes = PairSet()

    def __dealloc__(self):
        free(self.links)
        free(self.latest)
        free(self.hints)

    cdef int64_t root(self, int end) except -1:
        cdef int64_t count = self.nodes.count, node = self.nodes.number(0, end)
        return self._made(node, node) if node == count else node

    cdef int64_t child(self, uint32_t parent, uint32_t step) except -1:
        """Samples mostly retrace recent ones, so each node remembers the child last asked for.

        Most nodes never have a second child, and so need no place in the hash table.
        """
        cdef Link link = self.links[parent]
        if link.step == step + 1:
            return link.child
        cdef int64_t node, count = self.nodes.count
        if link.step and not link.has_several:
            self.nodes.enlist(link.child)
        if link.step:
            node = self.nodes.number(parent + 1, step)
        else:
            node = self.nodes.unlisted(parent + 1, step)
        if node == count:
            self.step_bound = max(self.step_bound, step + 1)
            self._made(node, link.outermost if self.nodes.pairs[parent].first else node)
        self.links[parent] = Link(step + 1, node, link.outermost, link.step != 0)
        return node

    cdef int64_t path(self, int end, const uint32_t *steps, int depth) except -1:
        """The stack of some steps, outermost first. It mostly begins as the last one did."""
        cdef int64_t node = self.root(end)
        cdef int n, shared = 0
        cdef int known = min(depth, self.latest_depth) if node == self.latest_root else 0
        cdef uint64_t hash = node
        cdef Visit *visit
        cdef Pair hinted
        if self.hints == NULL:
            self.hints = new_hints()
        if depth > self.latest_room:
            self.latest = <Visit *>resized(self.latest, 2 * depth * sizeof(Visit))
            self.latest_room = 2 * depth
        while shared < known and self.latest[shared].step == steps[shared]:
            shared += 1
        self.latest_root, self.latest_depth = node, shared
        if shared:
            node, hash = self.latest[shared - 1].node, self.latest[shared - 1].hash
        for n in range(shared, depth):
            hash = mixed(hash, steps[n] + 1)
            self.latest[n] = Visit(steps[n], hint_for(self.hints, hash)[0], hash)
            prefetch(self.nodes.pairs + self.latest[n].node)
        for n in range(shared, depth):
            visit = self.latest + n
            hinted = self.nodes.pairs[visit.node]
            if hinted.first != <uint64_t>node + 1 or hinted.second != visit.step:
                visit.node = self.child(node, visit.step)
                hint_for(self.hints, visit.hash)[0] = visit.node
            node = visit.node
        self.latest_depth = depth
        return node

    cdef int64_t _made(self, int64_t node, uint32_t outermost) except -1:
        if node == self.room:
            self.links = <Link *>resized(self.links, (2 * node + 1024) * sizeof(Link))
            self.room = 2 * node + 1024
        self.links[node] = Link(0, 0, outermost, False)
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
        return steps

    def end(self, uint32_t stack):
        end, _ = self.ending(stack)
        return end

    def joined(self, uint32_t stack, Pieces pieces not None, bint innermost_first=False):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[stack]
        cdef Py_ssize_t total = 0, done = 0, size
        while node.first:
            total, node = total + pieces.size(node.second), self.nodes.pairs[node.first - 1]
        cdef bytes whole = PyBytes_FromStringAndSize(NULL, total)
        cdef char *to = PyBytes_AS_STRING(whole)
        node = self.nodes.pairs[stack]
        while node.first:
            size = pieces.size(node.second)
            pieces.copy(node.second, to + (done if innermost_first else total - done - size), size)
            done, node = done + size, self.nodes.pairs[node.first - 1]
        return whole, ENDS[node.second]

    def step_count(self):
        return self.step_bound

    def ending(self, uint32_t stack):
        self._check(stack)
        cdef Pair node = self.nodes.pairs[self.links[stack].outermost]
        if not node.first:
            return ENDS[node.second], None
        return ENDS[self.nodes.pairs[node.first - 1].second], node.second

    cdef bytearray _nodes_in(self, const uint32_t[::1] stacks):
        """By node: whether it is part of one of the stacks."""
        cdef bytearray marks = bytearray(self.nodes.count)
        cdef char *marked = marks
        cdef Py_ssize_t n
        for n in range(len(stacks)):
            self._check(stacks[n])
            marked[stacks[n]] = True
        for n in reversed(range(len(marks))):  # a parent is numbered before its children
            if marked[n] and self.nodes.pairs[n].first:
                marked[self.nodes.pairs[n].first - 1] = True
        return marks

    def steps_in(self, const uint32_t[::1] stacks not None):
        cdef bytearray marks = self._nodes_in(stacks), used = bytearray(self.step_bound)
        cdef Py_ssize_t n
        for n in range(len(marks)):
            if marks[n] and self.nodes.pairs[n].first:
                used[self.nodes.pairs[n].second] = True
        return [n for n in range(len(used)) if used[n]]

    def excerpt(self, const uint32_t[::1] stacks not None):
        cdef bytearray marks = self._nodes_in(stacks)
        cdef uint32_t n, count = marks.count(1)
        cdef Pair node
        cdef uint32_t[::1] kept = array("I", [0]) * self.nodes.count  # by node: its new number + 1
        cdef uint32_t[::1] used = array("I", [0]) * self.step_count()  # by step: likewise
        zero, steps = array("I", [0]), []
        excerpt = Excerpt(zero * count, zero * count, zero * len(stacks), steps)
        cdef uint32_t[::1] back = excerpt.back, values = excerpt.values, renumbered = excerpt.stacks
        count = 0
        for n in range(self.nodes.count):
            if not marks[n]:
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
        return excerpt
