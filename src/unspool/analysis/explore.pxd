cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from unspool.analysis.callees cimport Callees
from unspool.analysis.caller cimport Caller
from unspool.analysis.draft cimport Draft
from unspool.analysis.state cimport Machine, MachineState, Trail, Value
from unspool.arch.effects cimport Decoded
from unspool.native.arena cimport Arena
from unspool.native.pairs cimport PairSet


# What the search has found of a jump or a call.
cdef struct Transfer:
    bint is_jump, has_target
    uint64_t target
    uint64_t slot  # the GOT slot that an indirect jump or call goes through, or 0
    MachineState *during_call  # what survives the call
    MachineState *after_building  # the state after a call that builds the frame


# An instruction, in one context: which conditions govern it, and which is known to hold.
cdef struct Node:
    uint64_t pointer
    uint32_t context
    bint is_reached
    const Decoded *decoded  # NULL until it has been run, or if there is no instruction
    Node *only_source  # NULL if it has several
    Node *calling  # a call that waits to return here, with the state `resumption`
    MachineState *resumption
    Transfer *transfer  # shared by its contexts
    MachineState state  # before it


cdef struct Nodes:
    Node **items
    uint32_t count, room


@cython.final
cdef class Exploration:
    cdef readonly uint64_t seed
    cdef readonly Caller caller, hinted
    cdef readonly list joins
    cdef readonly bint makes_calls
    cdef Machine machine
    cdef Nodes nodes  # those within the Draft, in order

    cdef Callees _callees
    cdef Draft _draft
    cdef Caller _presumed
    cdef object _starts, _contradictions
    cdef dict _revisions
    cdef bint _is_entry_point, _is_wary, _revised
    cdef Arena _arena
    cdef PairSet _numbers, _literals
    cdef Nodes _all, _transfers, _fresh, _changed, _outside, _resumptions

    cdef int _run(self) except -1
    cdef int _list_nodes(self) except -1
    cdef Node *_node(self, uint64_t pointer, uint32_t context) except NULL
    cdef Transfer *_transfer_of(self, Node *node) except NULL
    cdef MachineState *_kept(self, const MachineState *state) except NULL
    cdef bint _is_literal(self, uint64_t pointer) noexcept
    cdef int _arrive(
        self, uint64_t pointer, uint32_t context, Node *source, const MachineState *state
    ) except -1
    cdef int _step(self, Node *node) except -1
    cdef int _transfer(self, Node *node, uint32_t context, MachineState *done) except -1
    cdef int _jump_away(self, Node *node, Value target, const MachineState *done) except -1
    cdef int _call(self, Node *node, uint32_t context, Value callee, MachineState *done) except -1
    cdef bint _runs_helper(self, Value callee, MachineState *state, uint64_t resume) except -1
    cdef int _outcome(self, uint64_t resume, Value callee, const MachineState *state) except? -1
    cdef bint _leave(self, Caller caller, const MachineState *state) except -1
    cdef bint _cannot_join(
        self, const MachineState *old, const MachineState *new, bint backward
    ) noexcept
    cdef bint _loses_register(self, const MachineState *kept, const MachineState *moved) noexcept
    cdef int _revise(self, revisions) except -1
    cdef object visit(self, const Node *node)
    cdef list _unsure_joins  # the Caller by the first inferred Rule that it leads into
    cdef uint64_t _slot_of_stub(self, uint64_t pointer, const MachineState *state) except? 0
    cdef uint64_t _run_stub(self, uint64_t pointer, const MachineState *state) except? 0
    cdef void _become_wary(self) noexcept
