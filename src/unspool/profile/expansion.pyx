"""Call trees with a node for each frame, where a StackTree has one for each step."""

from libc.stdint cimport int32_t, uint8_t, uint32_t

from unspool.native.pairs cimport Pair, PairSet
from unspool.profile.stacks cimport StackTree

from array import array


def expanded(
    StackTree tree not None, const uint32_t[::1] stacks not None, list pieces not None, list roots
):
    cdef PairSet nodes = PairSet()  # (its parent + 1, its item)
    cdef uint32_t[::1] done = array("I", [0]) * tree.nodes.count  # by old node: its new one + 2
    cdef uint32_t[::1] waiting = array("I", [0]) * tree.nodes.count
    cdef uint32_t old, new, depth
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
                new = nodes.number(new, (<const uint32_t *><char *>piece)[k]) + 1
            done[waiting[depth]] = new + 1
        leaves[n] = <int32_t>new - 1
    columns = [array("I", [0]) * nodes.count for _ in range(2)]
    cdef uint32_t[::1] back = columns[0], items = columns[1]
    for n in range(nodes.count):
        node = nodes.pairs[n]
        back[n], items[n] = n + 1 - node.first if node.first else 0, node.second
    return *columns, leaf_column


def reentries(const uint32_t[::1] back not None, const uint32_t[::1] functions not None):
    cdef Py_ssize_t n, above
    column = bytearray(len(back))
    cdef uint8_t[::1] found = column
    for n in range(len(back)):
        above = n
        while back[above] and not found[n]:
            above -= back[above]
            found[n] = functions[above] == functions[n]
    return column
