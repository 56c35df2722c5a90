"""Follows the blocks that threads run, with a shadow stack for each.

A *node* is a call path, and a *cell* counts the runs of one block in one node. A cell remembers
where control went from it, so that most blocks need no look-up. Python is asked once a block.
docs/trace.md states the rules.
"""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport PairSet, resized

from collections import Counter

from unspool.trace.reports import CallPath, StackEntry

cdef extern from "shared.h":
    const uint32_t BORN

cpdef enum Exit:
    NEXT
    JUMP
    CALL
    INDIRECT_JUMP
    INDIRECT_CALL
    RETURN

cpdef enum Trait:
    STUB = 1
    BINDER = 2
    TRAMPOLINE = 4
    STARTS = 8
    STOPS = 16

cdef enum Move:  # what an arrival does to the stack
    STAY
    PUSH  # a frame with its own return address
    CHAIN  # a frame that returns where the one before it does
    INTERRUPT  # a frame that returns to a trampoline

cdef struct Block:
    uint64_t address
    uint64_t end
    uint64_t target
    uint32_t site  # the same for all blocks that end with one instruction
    uint32_t function
    uint64_t mark  # if a call has returned here, a bit that others in its function mostly lack
    uint8_t exit
    uint8_t traits  # its function's
    uint8_t conditional
    uint8_t annulled  # the size of a delay slot that runs only if its branch is taken
    uint8_t parted  # it is a delay slot alone, this far past its branch
    uint8_t entry
    uint8_t handler  # a signal has been seen to arrive here
    uint8_t known

cdef struct Node:
    uint64_t calls
    uint32_t parent
    uint32_t origin  # the block that made the call
    uint32_t entry
    uint32_t function
    uint32_t folded  # the node that takes its costs: itself, unless it closes a cycle
    uint8_t traits
    uint8_t novel  # it brings a function, real or inline, that the path has not had
    uint8_t by_jump  # its parent has left by a tail call

cdef struct Edge:
    uint32_t block
    uint32_t cell
    uint32_t node  # whose call this is
    Move move

cdef struct Cell:
    uint64_t runs
    Edge edges[2]
    uint32_t back_block  # where a call from here returns
    uint32_t back_cell
    uint64_t back_mark
    uint32_t node
    uint32_t block

cdef struct Frame:
    uint32_t origin  # the cell that ran before it
    uint32_t caller  # the cell whose end is its return address, or 0
    uint32_t base  # the first frame of its chain
    uint32_t node
    uint64_t marks  # of the calls that have returned to it, of which one may be setjmp
    Move move


cdef void *with_room(void *items, size_t *room, size_t index, size_t size) except NULL:
    if index >= room[0]:
        items = resized(items, 2 * (index + 32) * size)
        memset(<char *>items + room[0] * size, 0, (2 * (index + 32) - room[0]) * size)
        room[0] = 2 * (index + 32)
    return items


@cython.final
cdef class Thread:
    cdef Frame *frames
    cdef size_t depth, room
    cdef uint32_t cell
    cdef uint64_t collects  # 1 or 0

    def __cinit__(self, bint collects):
        self.collects = collects

    def __dealloc__(self):
        free(self.frames)

    def copy(self):
        cdef Thread other = Thread(self.collects)
        other.frames = <Frame *>with_room(NULL, &other.room, self.depth, sizeof(Frame))
        memcpy(other.frames, self.frames, self.depth * sizeof(Frame))
        other.depth, other.cell = self.depth, self.cell
        return other

    def spawn(self):
        return Thread(self.collects)


@cython.final
cdef class Runs:
    cdef readonly uint32_t cell, node, block
    cdef readonly uint64_t times


@cython.final
cdef class Tracker:
    cdef object _code
    cdef bint _keeps_stubs
    cdef Block *_blocks
    cdef Node *_nodes
    cdef Cell *_cells
    cdef size_t _block_room, _node_room, _cell_room
    cdef PairSet _node_numbers, _cell_numbers
    cdef object _marks_given
    cdef readonly dict born, cuts
    cdef readonly uint64_t ambiguous, strays

    def __cinit__(self, code, bint keeps_stubs):
        self._code, self._keeps_stubs = code, keeps_stubs
        self._node_numbers, self._cell_numbers = PairSet(), PairSet()
        self.born, self.cuts, self._marks_given = {}, {}, Counter()
        self._blocks = <Block *>with_room(NULL, &self._block_room, 0, sizeof(Block))
        self._nodes = <Node *>with_room(NULL, &self._node_room, 0, sizeof(Node))
        self._node_numbers.number(0, ~0ULL)  # number 0 of each kind stands for none
        self._cell(0, 0)
        self._cells[0].back_block = ~0U  # nothing returns from a first frame

    def __dealloc__(self):
        free(self._blocks)
        free(self._nodes)
        free(self._cells)

    @cython.boundscheck(False)
    @cython.wraparound(False)
    def follow(self, Thread thread not None, const uint32_t[::1] words not None):
        cdef uint32_t word, at = thread.cell
        cdef uint64_t collects = thread.collects
        cdef Cell *cells = self._cells
        cdef Cell *cell
        cdef Edge *edge
        cdef Frame *top
        if not words.shape[0]:
            return
        for word in (&words[0])[:words.shape[0]]:
            cell = cells + at
            # Branches, which the processor can guess, not an index, which it would have to await.
            if cell.edges[0].block == word and cell.edges[0].move == STAY:
                at = cell.edges[0].cell
            elif cell.edges[1].block == word and cell.edges[1].move == STAY:
                at = cell.edges[1].cell
            elif cell.edges[0].block == word or cell.edges[1].block == word:
                edge = cell.edges + (cell.edges[0].block != word)
                self._push(thread, at, edge.node, edge.move)
                self._nodes[edge.node].calls += collects
                at = edge.cell
            else:
                top = thread.frames + thread.depth - 1
                if self._blocks[cell.block].exit == RETURN and cells[top.caller].back_block == word:
                    cell, thread.depth = cells + top.caller, top.base
                    thread.frames[thread.depth - 1].marks |= cell.back_mark
                    at = cell.back_cell
                else:
                    thread.cell = at
                    if word & BORN:
                        self.born[word & ~BORN] = thread.copy()
                        continue
                    self._arrive(thread, word)
                    at, cells, collects = thread.cell, self._cells, thread.collects
            cells[at].runs += collects
        thread.cell = at

    cdef inline int _push(self, Thread thread, uint32_t origin, uint32_t node, Move move) except -1:
        cdef Frame frame = Frame(origin, origin if move == PUSH else 0, thread.depth, node, 0, move)
        cdef size_t n
        if move == CHAIN:
            frame.caller = thread.frames[thread.depth - 1].caller
            frame.base = thread.frames[thread.depth - 1].base
            for n in range(frame.base + 1, thread.depth):  # a loop of tail calls takes no room
                if self._nodes[thread.frames[n].node].function == self._nodes[node].function:
                    thread.depth = n
                    break
        if thread.depth >= thread.room:
            thread.frames = <Frame *>with_room(
                thread.frames, &thread.room, thread.depth, sizeof(Frame)
            )
        thread.frames[thread.depth] = frame
        thread.depth += 1
        return 0

    # ---- What an arrival means ----

    cdef int _arrive(self, Thread thread, uint32_t number) except -1:
        cdef bint resumes = self._leave_trampoline(thread)
        cdef Cell cell = self._cells[thread.cell]
        if number >= self._block_room or not self._blocks[number].known:
            self._learn(number, self._code.describe(number, cell.block, resumes))
        cdef Block *last = self._blocks + cell.block
        cdef Block *block = self._blocks + number
        cdef uint64_t address = block.address
        if not thread.depth:
            return self._enter(thread, number, INTERRUPT)
        if last.exit in (JUMP, CALL) and address == last.target:
            if last.exit == CALL and (address != last.end or block.entry):
                return self._call(thread, number)
            return self._jump(thread, number)
        if address == last.end and last.annulled:
            return self._cut_short(thread, number, address - last.annulled)
        if address == last.end and (last.exit == NEXT or last.conditional or not block.entry):
            return self._stay(thread, number)
        if block.traits & TRAMPOLINE:
            return self._enter_trampoline(thread, number)
        if last.exit == RETURN and self._returns_to(thread, address):
            return self._return(thread, number)
        if last.address <= address < last.end and (resumes or last.exit < INDIRECT_JUMP):
            # An instruction starts again: x86's rep, a restarted system call, a mended fault.
            return self._cut_short(thread, number, address)
        if resumes and last.parted and address == last.address - last.parted:
            return self._cut_short(thread, number, last.address)  # a slot restarts at its branch
        if last.exit == INDIRECT_CALL:
            return self._call(thread, number)
        if last.exit >= INDIRECT_JUMP:
            return self._leap(thread, number)
        if resumes and not block.entry:  # the handler has changed the pc
            return self._land(thread, number)
        block.handler = True
        return self._enter(thread, number, INTERRUPT)

    cdef int _cut_short(self, Thread thread, uint32_t number, uint64_t unrun) except -1:
        """The last block has run only as far as `unrun`."""
        if thread.collects:
            if (cuts := self.cuts.get(thread.cell)) is None:
                cuts = self.cuts[thread.cell] = {}
            cuts[unrun] = cuts.get(unrun, 0) + 1
        thread.cell = self._cell(self._cells[thread.cell].node, number)
        return 0

    cdef int _learn(self, uint32_t number, described) except -1:
        self._blocks = <Block *>with_room(self._blocks, &self._block_room, number, sizeof(Block))
        cdef Block *block = self._blocks + number
        block.address, block.end, block.site = described.address, described.end, described.site
        block.exit, block.conditional = described.ending.exit, described.ending.conditional
        block.target, block.entry = described.ending.target, described.entry
        block.function, block.traits = described.function, described.traits
        block.annulled = described.translation.sizes[-1] if described.ending.annuls else 0
        block.parted = max(-described.ending.at, 0)
        block.known = True
        return 0

    cdef int _is_entry(self, Thread thread, uint32_t number) except -1:
        """Of a block that has been called, which may be news."""
        if not self._blocks[number].entry:
            self._learn(number, self._code.called(number, self._cells[thread.cell].block))
        return self._blocks[number].entry

    cdef int _call(self, Thread thread, uint32_t number) except -1:
        if self._is_entry(thread, number):
            return self._enter(thread, number, PUSH)
        return self._stay(thread, number)

    cdef int _jump(self, Thread thread, uint32_t number) except -1:
        """Direct, or from a stub."""
        cdef Node *node = self._nodes + self._cells[thread.cell].node
        cdef Block *block = self._blocks + number
        if node.traits & STUB:
            if not block.traits & STUB and self._is_entry(thread, number):
                return self._enter(thread, number, CHAIN)
        elif block.entry and block.function != node.function:
            return self._enter(thread, number, CHAIN)
        return self._stay(thread, number)

    cdef int _leap(self, Thread thread, uint32_t number) except -1:
        """An indirect jump, or a return to where no call has been made from."""
        cdef Cell *cell = self._cells + thread.cell
        cdef Node *node = self._nodes + cell.node
        cdef Block *block = self._blocks + number
        cdef bint within = block.function in (node.function, self._blocks[cell.block].function)
        if node.traits & STUB:
            return self._jump(thread, number)
        if block.entry or (node.traits & BINDER and not within and self._is_entry(thread, number)):
            return self._enter(thread, number, CHAIN)
        if within:  # a case of a switch can follow a recursive call, so this comes first
            return self._stay(thread, number)
        if self._returns_to(thread, block.address):
            return self._return(thread, number)
        return self._land(thread, number)

    cdef int _stay(self, Thread thread, uint32_t number) except -1:
        cdef uint32_t origin = thread.cell
        thread.cell = self._cell(self._cells[origin].node, number)
        self._remember(origin, Edge(number, thread.cell, 0, STAY))
        return 0

    cdef int _enter(self, Thread thread, uint32_t number, Move move, bint counts=True) except -1:
        cdef uint32_t origin = thread.cell, node = self._callee(origin, number, move)
        cdef int switches = self._blocks[number].traits & (STARTS | STOPS) if counts else 0
        if switches & (STOPS if thread.collects else STARTS):
            thread.collects = not thread.collects
        self._push(thread, origin, node, move)
        self._nodes[node].calls += thread.collects * counts
        thread.cell = self._cell(self._nodes[node].folded, number)
        if counts and not switches and move != INTERRUPT:
            self._remember(origin, Edge(number, thread.cell, node, move))
        return 0

    cdef void _remember(self, uint32_t origin, Edge edge) noexcept:
        cdef Cell *cell = self._cells + origin
        cdef Block *last = self._blocks + cell.block
        if last.exit != RETURN or self._blocks[edge.block].address == last.end:
            cell.edges[cell.edges[0].block != 0] = edge

    cdef bint _returns_to(self, Thread thread, uint64_t address) noexcept:
        cdef uint32_t caller = thread.frames[thread.depth - 1].caller
        return caller and self._blocks[self._cells[caller].block].end == address

    cdef int _return(self, Thread thread, uint32_t number) except -1:
        cdef Frame top = thread.frames[thread.depth - 1]
        cdef Block *block = self._blocks + number
        if not block.mark:
            block.mark = 1 << self._marks_given[block.function] % 64
            self._marks_given[block.function] += 1
        thread.depth, thread.cell = top.base, self._cell(self._cells[top.caller].node, number)
        thread.frames[thread.depth - 1].marks |= block.mark
        cdef Cell *caller = self._cells + top.caller
        caller.back_block, caller.back_cell, caller.back_mark = number, thread.cell, block.mark
        return 0

    cdef int _land(self, Thread thread, uint32_t number) except -1:
        """After a longjmp or an exception, in the frame that expects it."""
        cdef Block block = self._blocks[number]
        cdef size_t n, best = 0
        cdef uint32_t node = 0
        cdef bint expects, best_expects = False, in_doubt = False
        cdef Cell waiting
        for n in range(thread.depth - 1, 0, -1):
            waiting = self._cells[thread.frames[n].origin]
            if thread.frames[n].move == CHAIN and self._blocks[waiting.block].exit == JUMP:
                continue  # its function has left by a tail call
            if block.function not in (
                self._blocks[waiting.block].function, self._nodes[waiting.node].function
            ):
                continue
            if block.mark:
                expects = thread.frames[n - 1].marks & block.mark != 0
            else:
                expects = self._code.landing_pad(waiting.block) == block.address
            if not best or expects > best_expects:
                best, node, best_expects, in_doubt = n, waiting.node, expects, False
            elif expects == best_expects and waiting.node != node:
                in_doubt = True
            if expects and not block.mark:  # an exception stops at the first pad on its way
                break
        if not best:
            self.strays += 1
            return self._enter(thread, number, CHAIN, False)
        self.ambiguous += in_doubt
        thread.depth, thread.cell = best, self._cell(node, number)
        return 0

    # ---- Signals ----

    cdef int _enter_trampoline(self, Thread thread, uint32_t number) except -1:
        """A signal that came just after an indirect branch has been taken for its target. That
        gave the handler the same caller, and only now must its frame be known."""
        cdef size_t n, best = thread.frames[thread.depth - 1].base
        cdef int odds, best_odds = 0
        for n in range(best, thread.depth):
            odds = self._odds_of_signal(thread.frames + n)
            if odds >= best_odds:
                best, best_odds = n, odds
        if best_odds and best:
            thread.depth, thread.cell = best, thread.frames[best].origin
        return self._enter(thread, number, INTERRUPT, False)

    cdef int _odds_of_signal(self, Frame *frame) noexcept:
        cdef Block *last = self._blocks + self._cells[frame.origin].block
        cdef bint links = last.traits & (STUB | BINDER)
        if frame.move == INTERRUPT or (last.exit == RETURN and not links):
            return 3
        if last.exit < INDIRECT_JUMP:
            return 0
        return 3 if self._blocks[self._nodes[frame.node].entry].handler else 2 - links

    cdef inline bint _is_leaving_signal(self, Thread thread) noexcept:
        return self._blocks[self._cells[thread.cell].block].traits & TRAMPOLINE and thread.depth > 1

    cdef bint _leave_trampoline(self, Thread thread) noexcept:
        """Goes back to just after the block that the signal followed."""
        if not self._is_leaving_signal(thread):
            return False
        thread.depth -= 1
        thread.cell = thread.frames[thread.depth].origin
        return True

    # ---- The tree ----

    cdef uint32_t _cell(self, uint32_t node, uint32_t block) except? 0:
        cdef uint32_t number = self._cell_numbers.number(node, block)
        self._cells = <Cell *>with_room(self._cells, &self._cell_room, number, sizeof(Cell))
        self._cells[number].node, self._cells[number].block = node, block
        return number

    cdef uint32_t _callee(self, uint32_t origin, uint32_t entry, Move move) except 0:
        cdef uint32_t parent = self._cells[origin].node, last = self._cells[origin].block
        cdef bint by_jump = move == CHAIN
        if self._nodes[parent].traits & BINDER and move == CHAIN:
            by_jump = self._nodes[parent].by_jump
            parent, last = self._nodes[parent].parent, self._nodes[parent].origin
        if self._nodes[parent].traits & STUB and not self._keeps_stubs:
            by_jump = by_jump and self._nodes[parent].by_jump
            parent, last = self._nodes[parent].parent, self._nodes[parent].origin
        cdef Block *block = self._blocks + entry
        cdef uint64_t place = <uint64_t>parent << 32 | self._blocks[last].site
        cdef uint32_t number = self._node_numbers.number(place, block.function)
        self._nodes = <Node *>with_room(self._nodes, &self._node_room, number, sizeof(Node))
        if not self._nodes[number].entry:
            self._nodes[number] = Node(
                0, parent, last, entry, block.function, number, block.traits, False, by_jump
            )
            self._fold(self._nodes + number)
        return number

    cdef int _fold(self, Node *node) except -1:
        """Drops a cycle that brings no function to the path, so that no total can tell."""
        cdef uint32_t n = node.parent, same
        cdef bint news_between = False
        while n and self._nodes[n].function != node.function:
            news_between, n = news_between or self._nodes[n].novel, self._nodes[n].parent
        same, node.novel = n, not n
        if same and (inlined := self._code.inlined_at(node.origin)):
            n = node.parent
            while self._nodes[n].parent and self._code.inlined_at(self._nodes[n].origin) != inlined:
                n = self._nodes[n].parent
            node.novel = not self._nodes[n].parent
        if not (node.novel or news_between or node.traits & (STUB | BINDER)):
            node.folded = same
        return 0

    # ---- Results ----

    def nodes(self):
        return [
            CallPath(node.parent, node.origin, node.entry, node.function, node.calls, node.by_jump)
            for node in self._nodes[:self._node_numbers.count]
        ]

    def cells(self):
        cdef uint32_t n
        cdef Runs runs
        for n in range(self._cell_numbers.count):
            if self._cells[n].runs:
                runs = Runs.__new__(Runs)
                runs.cell, runs.times = n, self._cells[n].runs
                runs.node, runs.block = self._cells[n].node, self._cells[n].block
                yield runs

    def stack(self, Thread thread not None):
        cdef size_t n
        cdef uint32_t cell
        found = []
        for n in range(thread.depth, 0, -1):
            cell = thread.cell if n == thread.depth else thread.frames[n].origin
            found.append(StackEntry(
                function=self._nodes[self._cells[cell].node].function,
                block=self._cells[cell].block,
                has_left=n < thread.depth and thread.frames[n].move == CHAIN,
            ))
        return found

    def latest(self, Thread thread not None):
        return self._cells[thread.cell].block

    def is_leaving_signal(self, Thread thread not None):
        return self._is_leaving_signal(thread)

    def expects(self, Thread thread not None, uint64_t address):
        cdef Block *last = self._blocks + self._cells[thread.cell].block
        if last.exit == RETURN and self._returns_to(thread, address):
            return 2
        cdef bint may_go_on = last.exit == NEXT or last.conditional
        if address == last.target or address == last.end and may_go_on:
            return 2
        if last.exit in (INDIRECT_JUMP, INDIRECT_CALL) or last.address <= address <= last.end:
            return 1
        return int(last.traits & TRAMPOLINE != 0)
