# cython: infer_types=True
"""The abstract interpreter: the state at each instruction that one starting point leads to.

Nothing need be known at the start. Whose frame this is, the Caller, is learned where the code
leaves: at a return, a tail call, or a jump into code whose Rule is known. That makes a function,
a cold part, a switch's case, a landing pad and the lazy binder all the same problem.

Where the code contradicts itself, contradictions.py says which call was taken wrongly, and the
search starts again.
"""

cimport cython
from libc.stdlib cimport free, qsort

from unspool.analysis.callees cimport NEVER_RETURNS, UNSEEN
from unspool.analysis.caller cimport RuleFinder, RuleSet, caller_by_rule, caller_on_entry
from unspool.analysis.draft cimport Point
from unspool.analysis.state cimport (
    LOADED, NEW_STACK, ZERO, initial, is_stored, same_contents, same_slots, stored_at,
)
from unspool.arch.effects cimport (
    ABSENT, CALL, JUMP, NEXT, REGISTER, RETURN, STOP, Literal, Term, Write, always_acts,
    block_after, condition_of, is_direct, is_register, written_to,
)
from unspool.native.pairs cimport resized

from collections import namedtuple

Visit = namedtuple("Visit", "pointer instruction state")

cdef enum:
    OUTSIDE_LIMIT = 3000  # instructions beyond the Draft, in looking for a way out
    LONGEST_STUB = 4  # instructions
    MOST_MEMORY = 96 << 20  # of one Machine. Only data that is taken for code comes near it.
    # A context is a block of conditions (see effects.pxd) above the one that is known to hold.
    BLOCK_SHIFT = 8
    ASSUMPTION = 0xFF
    HOLDS = 0x10
    NO_WAY = 1 << 16  # in place of a context

cdef Node SEED  # the source of the first Node


# ---- Lists and heaps of Nodes ----

cdef inline bint precedes(const Node *one, const Node *other) noexcept nogil:
    if one.pointer != other.pointer:
        return one.pointer < other.pointer
    return one.context < other.context


cdef int compare_nodes(const void *one, const void *other) noexcept nogil:
    return -1 if precedes((<Node **>one)[0], (<Node **>other)[0]) else 1


cdef int append(Nodes *nodes, Node *node) except -1:
    if nodes.count == nodes.room:
        nodes.items = <Node **>resized(nodes.items, (2 * nodes.room + 64) * sizeof(Node *))
        nodes.room = 2 * nodes.room + 64
    nodes.items[nodes.count] = node
    nodes.count += 1
    return 0


cdef int push(Nodes *heap, Node *node) except -1:
    cdef uint32_t at = heap.count
    append(heap, node)
    while at and precedes(node, heap.items[(at - 1) >> 1]):
        heap.items[at], at = heap.items[(at - 1) >> 1], (at - 1) >> 1
    heap.items[at] = node
    return 0


cdef Node *pop_first(Nodes *heap) noexcept:
    heap.count -= 1
    cdef Node *first = heap.items[0]
    cdef Node *last = heap.items[heap.count]
    cdef uint32_t at = 0, child = 1
    while child < heap.count:
        if child + 1 < heap.count and precedes(heap.items[child + 1], heap.items[child]):
            child += 1
        if not precedes(heap.items[child], last):
            break
        heap.items[at], at, child = heap.items[child], child, 2 * child + 1
    heap.items[at] = last
    return first


cdef inline bint is_exit(const Decoded *decoded) noexcept:
    if decoded.flow == JUMP:
        return not is_direct(decoded) and not decoded.case_count
    return decoded.flow == RETURN


@cython.final
cdef class Exploration:
    """What the Draft knows needs no exploring. `presumed` is a Caller to expect."""

    def __init__(
        self,
        Machine machine not None,
        Callees callees not None,
        starts,
        contradictions,
        Draft draft not None,
        uint64_t seed,
        Caller presumed,
        bint is_entry_point,
        revisions=(),
    ):
        self.machine, self._callees, self._starts, self._draft = machine, callees, starts, draft
        self._contradictions, self._literals = contradictions, PairSet()
        self._revisions = {each.resume: each for each in revisions}
        self.seed, self._presumed, self._is_entry_point = seed, presumed, is_entry_point
        self._run()
        while self._revised:
            self._run()
        self._numbers = self._literals = None  # a sweep may keep many thousands of results

    def __dealloc__(self):
        free(self.nodes.items)
        free(self._all.items)
        free(self._transfers.items)
        free(self._fresh.items)
        free(self._changed.items)
        free(self._outside.items)
        free(self._resumptions.items)

    cdef int _run(self) except -1:
        cdef Machine machine = self.machine
        cdef Node *node
        cdef Node *calling
        cdef int outside = OUTSIDE_LIMIT
        self.caller = self.hinted = None
        self._unsure_joins = []
        self.joins, self.makes_calls, self._revised = [], False, False
        self._arena, self._numbers = Arena(), PairSet()
        self.nodes.count = self._all.count = self._transfers.count = self._resumptions.count = 0
        self._fresh.count = self._changed.count = self._outside.count = 0
        self._arrive(self.seed, 0, &SEED, &machine.first)
        while machine.steps > 0 and not self._revised:
            if self._fresh.count:
                node = pop_first(&self._fresh)
            elif self._outside.count and self.caller is None and outside > 1:
                outside, self._outside.count = outside - 1, self._outside.count - 1
                node = self._outside.items[self._outside.count]
            elif self._resumptions.count:  # these come late, since the callee may not return
                node = pop_first(&self._resumptions)
                calling, node.calling = node.calling, NULL
                if not self._is_literal(node.pointer):
                    self._arrive(node.pointer, node.context, calling, node.resumption)
                continue
            elif self._changed.count:  # these wait, so that their changes add up
                node = pop_first(&self._changed)
                if self._changed.count and self._changed.items[0] == node:
                    continue
            else:
                break
            machine.steps = machine.steps - 1 if machine.arena.size < MOST_MEMORY else 0
            self._step(node)
        return 0 if self._revised else self._list_nodes()

    cdef int _list_nodes(self) except -1:
        cdef Node *node
        cdef bint is_sorted = True
        cdef list into_data = []
        for node in self._all.items[:self._all.count]:
            if not (node.is_reached and self._draft.contains(node.pointer)):
                continue
            if node.decoded == NULL:
                node.decoded = self.machine.instruction(node.pointer)
            if node.decoded != NULL:
                if self.nodes.count and precedes(node, self.nodes.items[self.nodes.count - 1]):
                    is_sorted = False
                append(&self.nodes, node)
                if node.state.resumed and self._is_literal(node.pointer):
                    into_data.append(self.machine.wrapped(&node.state))
        if not is_sorted:
            qsort(self.nodes.items, self.nodes.count, sizeof(Node *), compare_nodes)
        cdef bint revised = False
        for state in into_data if self.machine.steps > 0 else ():  # all at once: there can be many
            self._revise(self._contradictions.at_literal(state))
            revised, self._revised = revised or self._revised, False
        self._revised = revised
        return 0

    cdef Node *_node(self, uint64_t pointer, uint32_t context) except NULL:
        cdef uint32_t number = self._numbers.number(pointer, context)
        cdef Node *node
        if number == self._all.count:
            node = <Node *>self._arena.take(sizeof(Node))
            node.pointer, node.context, node.is_reached = pointer, context, False
            node.decoded, node.calling, node.resumption, node.transfer = NULL, NULL, NULL, NULL
            append(&self._all, node)
        return self._all.items[number]

    cdef Transfer *_transfer_of(self, Node *node) except NULL:
        cdef Node *shared
        if node.transfer == NULL:
            shared = self._node(node.pointer, 0) if node.context else node
            if shared.transfer == NULL:
                shared.transfer = <Transfer *>self._arena.zeroed(sizeof(Transfer))
                append(&self._transfers, shared)
            node.transfer = shared.transfer
        return node.transfer

    cdef MachineState *_kept(self, const MachineState *state) except NULL:
        cdef MachineState *kept = <MachineState *>self._arena.take(sizeof(MachineState))
        kept[0] = state[0]
        return kept

    cdef bint _is_literal(self, uint64_t pointer) noexcept:
        cdef uint64_t address = pointer & self.machine.roles.code_mask
        return self._literals.find(address, 0) >= 0 or self._draft.literals.find(address, 0) >= 0

    cdef int _arrive(
        self, uint64_t pointer, uint32_t context, Node *source, const MachineState *state
    ) except -1:
        cdef Point *point = self._draft.point(pointer)
        if self._revised:
            return 0
        if point != NULL:
            self.joins.append(pointer)
            if rules := (<RuleSet>point.rules).rules():
                if point.sure:
                    self._leave(caller_by_rule(self.machine, rules[0], state), state)
                elif not self._unsure_joins:
                    self._unsure_joins.append(caller_by_rule(self.machine, rules[0], state))
            return 0
        cdef Node *node = self._node(pointer, context)
        cdef Nodes *waiting = &self._changed
        if not node.is_reached:
            node.is_reached, node.only_source, node.state = True, source, state[0]
            waiting = &self._fresh
        elif node.only_source == source:
            if same_contents(state, &node.state):
                return 0
            node.state = state[0]
        elif self._cannot_join(&node.state, state, not precedes(source, node)):
            old, new = self.machine.wrapped(&node.state), self.machine.wrapped(state)
            return self._revise(self._contradictions.at_join(old, new))
        else:
            node.only_source = NULL
            if not same_slots(&node.state, state) and (
                self._loses_register(&node.state, state) or self._loses_register(state, &node.state)
            ):
                if self._is_wary and state.trail != node.state.trail:
                    self._revise(self._contradictions.at_lossy_join(self.machine.wrapped(state)))
                self._become_wary()
            if not self.machine.merge(&node.state, state, pointer):
                return 0
        if self._draft.contains(pointer):
            return push(waiting, node)
        return append(&self._outside, node)

    cdef int _step(self, Node *node) except -1:
        cdef Machine machine = self.machine
        if node.decoded == NULL:
            node.decoded = machine.instruction(node.pointer)
            if node.decoded == NULL:
                return 0
        cdef const Decoded *decoded = node.decoded
        cdef const Literal *literal = decoded.literals
        while literal != NULL:
            self._literals.number(literal.address, 0)
            literal = literal.following
        if decoded.reads_link and node.state.trail != NULL:
            if machine.is_number(node.state.registers[machine.roles.link], node.state.trail.resume):
                self._revise(self._contradictions.at_link_read(machine.wrapped(&node.state)))

        # The contexts of the next instruction if this one runs, and if it does not.
        cdef int block = node.context >> BLOCK_SHIFT, condition = condition_of(decoded, block)
        cdef uint32_t ran = block_after(decoded, block) << BLOCK_SHIFT, skipped = ran
        cdef uint32_t assumed = node.context & ASSUMPTION, holds = HOLDS | condition
        if condition == ABSENT:
            skipped = ran if decoded.conditional else NO_WAY
        elif assumed or (
            decoded.flow == NEXT
            and (written_to(decoded, machine.roles.sp) or written_to(decoded, machine.roles.link))
        ):
            # Once a condition has decided whether the frame moves, the two paths are kept apart:
            #     addne sp, sp, #8
            #     popne {r4, pc}      runs only with the first
            ran = NO_WAY if assumed == holds ^ 1 else ran | holds
            skipped = NO_WAY if assumed == holds else skipped | holds ^ 1

        cdef uint64_t following = node.pointer + decoded.size
        cdef MachineState done, untouched
        machine.run(&node.state, decoded, node.pointer, &done)
        if skipped != NO_WAY:
            untouched = done if always_acts(decoded) else node.state
            machine.skip(
                &untouched, is_direct(decoded) and <uint64_t>decoded.target.addend < node.pointer
            )
            if decoded.flow == NEXT and ran == skipped:
                machine.merge(&done, &untouched, node.pointer)
            else:
                self._arrive(following, skipped, node, &untouched)
        if ran == NO_WAY or decoded.flow == STOP or self._revised:
            return 0
        if decoded.flow == NEXT:
            return self._arrive(following, ran, node, &done)
        return self._transfer(node, ran, &done)

    cdef int _transfer(self, Node *node, uint32_t context, MachineState *done) except -1:
        """`context` is that of the next instruction."""
        cdef Machine machine = self.machine
        cdef const Decoded *decoded = node.decoded
        cdef uint64_t resume = node.pointer + decoded.size
        cdef Value value = machine.evaluate(&node.state, decoded.target)
        cdef uint64_t target = machine.offset(value)
        cdef bint is_known = machine.origin(value) == ZERO
        cdef int link = machine.roles.link
        if is_known and target == resume:
            starts = self._starts
            enters = starts.follows_its_call if decoded.flow == CALL else starts.is_entry
            if not enters(resume):  # it only reads the pc
                return self._arrive(resume, context, node, done)
        # ARM's `mov lr, pc` makes a call of the jump after it.
        if decoded.flow == CALL or (
            link != ABSENT and not is_known and machine.is_number(done.registers[link], resume)
        ):
            return self._call(node, context, value, done)
        if decoded.case_count:
            for n in range(decoded.case_count):
                self._arrive(decoded.cases[n], 0, node, done)
            return 0
        if not is_known:
            return self._jump_away(node, value, done)
        cdef Transfer *transfer = self._transfer_of(node)
        transfer.is_jump, transfer.has_target, transfer.target = True, True, target
        if (
            self._draft.contains(target)
            or not self._starts.is_entry(target)
            or self._callees.helper(machine.effects, target)
        ):
            return self._arrive(target, 0, node, done)
        return self._leave(caller_on_entry(machine, done), done)  # a tail call

    cdef int _jump_away(self, Node *node, Value target, const MachineState *done) except -1:
        cdef Machine machine = self.machine
        cdef Caller expected = self._presumed if self.caller is None else self.caller
        cdef Caller tail_caller = caller_on_entry(machine, done), caller
        cdef bint has_link = machine.roles.link != ABSENT, returns = node.decoded.flow == RETURN
        if returns or (expected is not None and target == expected.return_address):
            if target and target == initial(machine.roles.alternate_link):
                # A routine that builds its caller's frame. For the Rule, that has not happened yet.
                if self.caller is None:
                    self.caller = caller_on_entry(machine, &machine.first)
                    self.caller.return_address = target
                return 0
            caller = tail_caller.copy()
            caller.sp, caller.return_address = done.registers[machine.roles.sp], target
            if returns and not has_link:  # not past the arguments that it pops
                caller.sp = machine.plus(node.state.registers[machine.roles.sp], machine.roles.word)
            if self._leave(caller, done) or has_link:
                return 0
        cdef Transfer *transfer = self._transfer_of(node)
        transfer.is_jump, transfer.has_target = True, False
        transfer.slot = fixed_slot(machine, target) or transfer.slot
        if self.hinted is None and tail_caller.is_possible():
            self.hinted = tail_caller
        return 0

    cdef int _call(self, Node *node, uint32_t context, Value callee, MachineState *done) except -1:
        cdef Machine machine = self.machine
        cdef uint64_t resume = node.pointer + node.decoded.size
        cdef Transfer *transfer = self._transfer_of(node)
        cdef MachineState after = done[0]
        cdef int sp = machine.roles.sp, link
        self.makes_calls = True
        if transfer.during_call == NULL:
            transfer.during_call = self._kept(&node.state)
        cdef const MachineState *calling = done if node.decoded.delay_slot else &node.state
        transfer.during_call[0] = calling[0]
        if not is_direct(node.decoded):
            transfer.has_target = machine.origin(callee) == ZERO
            transfer.target, transfer.slot = machine.offset(callee), fixed_slot(machine, callee)
        if self._runs_helper(callee, &after, resume):
            for link in (machine.roles.link, machine.roles.alternate_link):
                if link != ABSENT and machine.is_number(done.registers[link], resume):
                    transfer.during_call.registers[link] = 0
            if after.registers[sp] != node.state.registers[sp]:
                transfer.after_building = self._kept(&after)
            return self._arrive(resume, context, node, &after)

        cdef int outcome = self._outcome(resume, callee, &node.state)
        cdef const Trail *trail = machine.trail(calling, resume, outcome < 0)
        machine.returned(transfer.during_call, trail, 0)
        if calls_profiler(machine, calling):
            # The profiler's own Rules have its words popped, and those of a stub on the way do not.
            outcome, transfer.after_building = machine.roles.profiler_pops, self._kept(calling)
            transfer.during_call.registers[sp] = machine.plus(trail.sp, outcome)
        if machine.roles.callees_pop and trail.opaque and trail.earlier != NULL:
            if trail.earlier.opaque and trail.earlier.sp != trail.sp:
                expected = self._presumed if self.caller is None else self.caller
                during = machine.wrapped(transfer.during_call)
                self._revise(self._contradictions.at_call(during, expected))
        if outcome == NEVER_RETURNS or machine.is_number(callee, resume):
            return 0
        if self._callees.is_last(machine.effects, resume):
            return 0
        cdef Node *following = self._node(resume, context)
        if following.resumption == NULL:
            following.resumption = self._kept(transfer.during_call)
        following.resumption[0] = transfer.during_call[0]
        following.resumption.registers[sp] = machine.plus(trail.sp, max(outcome, 0))
        if following.calling == NULL:
            push(&self._resumptions, following)
        following.calling = node
        return 0

    cdef bint _runs_helper(self, Value callee, MachineState *state, uint64_t resume) except -1:
        """Runs a routine that is short enough, and says whether it comes back to `resume`."""
        cdef Machine machine = self.machine
        cdef Value leaves_for = 0
        cdef MachineState before
        cdef const Decoded *decoded
        cdef uint64_t pointer
        if machine.origin(callee) != ZERO:
            return False
        for pointer in self._callees.helper(machine.effects, machine.offset(callee)):
            decoded, before = machine.instruction(pointer), state[0]
            if decoded == NULL:  # the file has changed
                return False
            leaves_for = machine.evaluate(&before, decoded.target)
            machine.run(&before, decoded, pointer, state)
        if machine.roles.link == ABSENT and machine.has_kind(leaves_for, LOADED):
            return True  # the return address that the call has pushed is a constant, so is not kept
        return machine.is_number(leaves_for, resume)

    cdef int _outcome(self, uint64_t resume, Value callee, const MachineState *state) except? -1:
        cdef Machine machine = self.machine
        cdef int link = machine.roles.link
        if self._revisions and (revision := self._revisions.get(resume)) is not None:
            return revision.popped if revision.returns else NEVER_RETURNS
        if slot := fixed_slot(machine, callee):
            return self._callees.through_slot(slot)
        if machine.origin(callee) != ZERO:
            return UNSEEN
        if machine.roles.back_chain and (slot := self._slot_of_stub(machine.offset(callee), state)):
            return self._callees.through_slot(slot)
        # With a link register, a function that we run on into soon gives itself away.
        # But not after a program's entry point, which has no frame to contradict.
        cdef bint is_entered = link != ABSENT and (
            self._presumed is not None or is_stored(state, initial(link))
        )
        cdef bint look_inside = self._is_entry_point or self._is_wary or not is_entered
        return self._callees.outcome(machine.offset(callee), look_inside)

    cdef uint64_t _slot_of_stub(self, uint64_t pointer, const MachineState *state) except? 0:
        """Of a PLT stub that finds it by a register which its caller has set up; or 0.

            lwz  r11,-32720(r30)        each object file of a library has its own r30
            mtctr r11
            bctr

        A landing pad has not set that register, but lies just after the function that has.
        """
        if not self._callees.is_nameless_stub(pointer):
            return 0
        cdef uint64_t slot = self._run_stub(pointer, state)
        if slot:
            self.machine.at_stub = state[0]
        elif self._presumed is None and self.machine.at_stub.registers[self.machine.roles.sp]:
            slot = self._run_stub(pointer, &self.machine.at_stub)
        return slot

    cdef uint64_t _run_stub(self, uint64_t pointer, const MachineState *state) except? 0:
        cdef Machine machine = self.machine
        cdef MachineState before, after = state[0]
        cdef const Decoded *decoded
        for _ in range(LONGEST_STUB):
            if (decoded := machine.instruction(pointer)) == NULL:
                break
            if decoded.flow != NEXT:
                return fixed_slot(machine, machine.evaluate(&after, decoded.target))
            before = after
            machine.run(&before, decoded, pointer, &after)
            pointer += decoded.size
        return 0

    cdef bint _leave(self, Caller caller, const MachineState *state) except -1:
        """Takes in what an exit says of the Caller. False if that makes no sense."""
        cdef Caller expected = self._presumed if self.caller is None else self.caller
        if expected is not None and not caller.agrees(expected):
            leaving = self.machine.wrapped(state)
            self._revise(self._contradictions.at_exit(expected, caller, leaving))
        elif expected is not None and caller.has_lost_register_of(expected):
            self._become_wary()
        if caller.agrees(self._presumed):
            self.caller = self._presumed
        elif not caller.is_possible():
            return False
        elif self.caller is None:
            self.caller = caller
        return True

    cdef void _become_wary(self) noexcept:
        """A register is lost, so some callee may not return. Starts again, and looks into each.

        GCC saves a register only on the paths that need it. What follows such a call is then
        another path with a frame of the same size, and no other contradiction gives it away.
        """
        if not self._is_wary and self.makes_calls and self.machine.roles.link != ABSENT:
            self._is_wary = self._revised = True

    cdef bint _cannot_join(
        self, const MachineState *old, const MachineState *new, bint backward
    ) noexcept:
        """Whether one of the paths cannot be real. Compilers keep the frame's shape at a join."""
        cdef Machine machine = self.machine
        cdef Value before = old.registers[machine.roles.sp], now = new.registers[machine.roles.sp]
        if before == now:
            return (old.resumed or new.resumed) and (
                self._loses_register(old, new) or self._loses_register(new, old)
            )
        if machine.origin(before) != machine.origin(now) or (backward and new.compared != ABSENT):
            return False  # an alloca on one path, or a loop that probes the stack
        for slot in range(machine.roles.count):
            if machine.roles.frame_pointers >> slot & 1 and machine.on_stack(old.registers[slot]):
                if old.registers[slot] == new.registers[slot]:
                    return False  # with a frame pointer, the stack pointer is free
        return True

    cdef bint _loses_register(self, const MachineState *kept, const MachineState *moved) noexcept:
        """Whether one path has left in its register what the other has only on the stack."""
        for slot in range(self.machine.roles.count):
            if self.machine.roles.preserved >> slot & 1 or slot == self.machine.roles.link:
                if kept.registers[slot] == initial(slot) != moved.registers[slot]:
                    if is_stored(moved, initial(slot)) and not is_stored(kept, initial(slot)):
                        return True
        return False

    cdef int _revise(self, revisions) except -1:
        """Takes in the first that is news. A call that never returns stays so."""
        for revision in () if self._revised else revisions:
            known = self._revisions.get(revision.resume)
            if known is None or (known.returns and known != revision):
                self._revisions[revision.resume], self._revised = revision, True
                break
        return 0

    # ---- What the heuristics ask of the result. explore.pyi says what each does. ----

    cdef object visit(self, const Node *node):
        instruction = self.machine.decoder.at(node.pointer)
        return Visit(node.pointer, instruction, self.machine.wrapped(&node.state))

    def visits(self):
        return [self.visit(self.nodes.items[n]) for n in range(self.nodes.count)]

    def calls(self):
        cdef Node **nodes = self.nodes.items
        return [
            self.visit(nodes[n]) for n in range(self.nodes.count) if nodes[n].decoded.flow == CALL
        ]

    def exits(self):
        cdef Node **nodes = self.nodes.items
        return [self.visit(nodes[n]) for n in range(self.nodes.count) if is_exit(nodes[n].decoded)]

    def moves_from_stack(self):
        cdef Node *node
        cdef list found = []
        cdef int sp = self.machine.roles.sp
        cdef Term value
        for node in self.nodes.items[:self.nodes.count]:
            value = written_to(node.decoded, sp)
            if value != NULL and not is_register(value, sp):
                if self.machine.on_stack(node.state.registers[sp]):
                    found.append(self.visit(node))
        return found

    def leaves_its_stack(self):
        cdef Machine machine = self.machine
        cdef Node *node
        cdef int sp = machine.roles.sp
        cdef MachineState done
        cdef const MachineState *state
        for node in self.nodes.items[:self.nodes.count]:
            state = &node.state
            if node.decoded.delay_slot and written_to(node.decoded, sp) != NULL:
                machine.run(state, node.decoded, node.pointer, &done)
                state = &done
            if node.decoded.flow == NEXT or machine.on_stack(state.registers[sp]):
                continue
            if is_exit(node.decoded):
                return True
            if node.decoded.flow == CALL and not points_at_stack(machine, state):
                return True
        return False

    def states_during_calls(self):
        cdef Node *node
        cdef list found = []
        for node in self._transfers.items[:self._transfers.count]:
            if node.transfer.during_call != NULL:
                found.append(self.machine.wrapped(node.transfer.during_call))
        return found

    def saves_in_frame(self, Value value=0):
        cdef Node *node
        cdef int sp = self.machine.roles.sp
        for node in self.nodes.items[:self.nodes.count]:
            if node.state.registers[sp] != initial(sp):
                if is_stored(&node.state, value) if value else node.state.slot_count:
                    return True
        return False

    def keeps_registers(self, Caller caller not None):
        cdef RuleFinder finder = RuleFinder(self._draft.sets, caller)
        cdef RuleSet found
        cdef Node *node
        for node in self.nodes.items[:self.nodes.count]:
            found = finder.find(&node.state)
            if not found.has_rules or found.loses_register:
                return False
        return True

    def with_own_saves(self, Caller caller not None):
        cdef Machine machine = self.machine
        cdef Caller made = caller.copy(), joined
        cdef Node *node
        cdef Value value
        cdef const MachineState *seen = NULL
        for joined in self._unsure_joins:
            if joined.agrees(caller):
                for slot in range(machine.roles.count):
                    made.preserved[slot] = joined.preserved[slot] or caller.preserved[slot]
                break
        for node in self.nodes.items[:self.nodes.count]:
            if seen != NULL and same_slots(seen, &node.state):
                continue
            seen = &node.state
            for slot in range(machine.roles.count):
                value = made.preserved[slot]
                if machine.has_kind(value, LOADED):
                    if stored_at(seen, machine.source(value)) == initial(slot):
                        made.preserved[slot] = initial(slot)
        return made

    def runs_past(self, uint64_t end):
        cdef Node *node
        cdef bint by_byte = self.machine.decoder.arch.isa.alignment == 1
        cdef int sp = self.machine.roles.sp
        for node in self.nodes.items[:self.nodes.count]:
            if (
                (node.pointer & self.machine.roles.code_mask) + node.decoded.size >= end
                and (node.decoded.flow == NEXT or node.decoded.conditional)
                and not (node.state.resumed and node.decoded.idle)
                and (
                    node.state.registers[sp] != initial(sp)
                    or node.pointer + node.decoded.size > end and node.state.trail == NULL and by_byte
                )
            ):
                return True
        return False

    def frame_pointers(self, Caller caller not None, bint any_kept):
        cdef Machine machine = self.machine
        cdef uint64_t candidates = machine.roles.frame_pointers
        cdef dict found = {}, likely = {}
        cdef Node *node
        cdef const Write *write
        if machine.is_from_any(caller.sp, candidates):
            found[machine.origin(caller.sp) >> 2] = None
        for node in self.nodes.items[:self.nodes.count]:
            if any_kept and machine.has_kind(node.state.registers[machine.roles.sp], NEW_STACK):
                for slot in range(machine.roles.count):  # after an alloca
                    if candidates >> slot & 1 and machine.on_stack(node.state.registers[slot]):
                        likely[slot] = None
            write = node.decoded.writes
            while write != NULL:
                if write.value.operation != REGISTER:
                    pass
                elif candidates >> write.value.slot & 1:
                    if write.slot == machine.roles.sp:  # mov sp, r7
                        found[write.value.slot] = None
                    elif machine.evaluate(&node.state, write.value) == caller.sp:
                        # addi r11, r31, 32, as PowerPC prepares its epilogue; or a mere pointer to
                        # the arguments
                        likely[write.value.slot] = None
                elif machine.roles.records_mean_pointer and candidates >> write.slot & 1:
                    if any_kept and makes_record(machine, &node.state, write, caller):
                        found[write.slot] = None
                elif machine.roles.back_chain and candidates >> write.slot & 1:
                    # mr r31, r1: no local lies there
                    if write.value.slot == machine.roles.sp and not write.value.addend:
                        found[write.slot] = None
                write = write.following
        return tuple(found | likely)


cdef inline bint calls_profiler(Machine machine, const MachineState *state) noexcept:
    """Other code copies its return address to that register only to keep it out of a frame."""
    cdef int copy = machine.roles.profiler_link, link = machine.roles.link
    if copy == ABSENT or state.registers[copy] != initial(link):
        return False
    return is_stored(state, initial(link))


cdef inline uint64_t fixed_slot(Machine machine, Value value) noexcept:
    """The constant address, as of a GOT slot, that a value was loaded from; or 0."""
    if machine.has_kind(value, LOADED) and machine.origin(machine.source(value)) == ZERO:
        return machine.offset(machine.source(value))
    return 0


cdef bint makes_record(
    Machine machine, const MachineState *state, const Write *write, Caller caller
) except -1:
    """As `mov %rsp,%rbp` does just after `push %rbp`, and `addi s0,sp,32` for a frame of 32."""
    cdef Value value = machine.evaluate(state, write.value)
    if write.value.slot != machine.roles.sp or not is_stored(state, initial(write.slot)):
        return False
    return machine.plus(value, machine.roles.record_to_cfa) == caller.sp


cdef bint points_at_stack(Machine machine, const MachineState *state) noexcept:
    """Whether a callee-saved register does."""
    for slot in range(machine.roles.count):
        if machine.roles.preserved >> slot & 1 and machine.on_stack(state.registers[slot]):
            return True
    return False
