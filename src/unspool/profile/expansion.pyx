"""Call trees with a node for each frame, where a StackTree has one for each step."""

from libc.stdint cimport int32_t, uint8_t, uint32_t

from unspool.native.pairs cimport Pair
from unspool.profile.stacks cimport StackTree

from array import array
from collections import namedtuple

Expansion = namedtuple("Expansion", ["back", "items", "leaves"])


def expanded(
    StackTree tree not None, const uint32_t[::1] stacks not None, list pieces not None, list roots
):
    cdef StackTree items = StackTree()  # under one root, node 0, which the result leaves out
    items.root(0)
    cdef uint32_t[::1] done = array("I", [0]) * tree.nodes.count  # by old node: its new one + 1
    cdef uint32_t[::1] waiting = array("I", [0]) * tree.nodes.count
    cdef uint32_t old, new, depth, parent
    cdef Py_ssize_t n, k
    cdef Pair node
    cdef bytes piece
    leaf_column = array("i", [0]) * len(stacks)
    cdef int32_t[::1] leaves = leaf_column
    for n in range(len(stacks)):
        tree._check(stacks[n])
        old, depth = stacks[n] + 1, 0
        while old and not done[old - 1]:
            waiting[depth] = old - 1
            old, depth = tree.nodes.pairs[old - 1].first, depth + 1
        new = done[old - 1] - 1 if old else 0
        while depth:
            depth -= 1
            node = tree.nodes.pairs[waiting[depth]]
            piece = pieces[node.second] if node.first else roots[node.second]
            for k in range(len(piece) // 4):
                new = items.child(new, (<const uint32_t *><char *>piece)[k])
            done[waiting[depth]] = new + 1
        leaves[n] = <int32_t>new - 1
    cdef Py_ssize_t count = items.nodes.count - 1
    expansion = Expansion(array("i", [0]) * count, array("i", [0]) * count, leaf_column)
    cdef int32_t[::1] back = expansion.back, values = expansion.items
    for n in range(count):
        node = items.nodes.pairs[n + 1]
        parent = node.first - 1
        back[n], values[n] = n + 1 - parent if parent else 0, node.second
    return expansion


def reentries(const int32_t[::1] back not None, const uint32_t[::1] functions not None):
    cdef Py_ssize_t n, above
    column = bytearray(len(back))
    cdef uint8_t[::1] found = column
    for n in range(len(back)):
        above = n
        while back[above] and not found[n]:
            above -= back[above]
            found[n] = functions[above] == functions[n]
    return column
