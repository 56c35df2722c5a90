# cython: infer_types=True
"""What a call does to its caller: whether it comes back, and how it leaves the stack."""

cimport cython

from unspool.arch.effects cimport (
    ABSENT, CALL, JUMP, NEXT, RETURN, STOP, Term, is_direct, is_register, written_to,
)
from unspool.native.pairs cimport PairSet

from unspool.analysis.no_return import never_returns

cdef enum:
    SEARCH_LIMIT = 400  # instructions, in looking for a callee's return
    DEPTH = 3  # of calls through which we follow the failure to return
    LONGEST_PADDING = 64  # bytes, within a function


cdef struct Waiting:  # a call that the search has met
    uint64_t resume, callee
    bint is_direct


@cython.final
cdef class Callees:
    def __cinit__(self, binary, Decoder decoder not None, plt, starts):
        self._binary, self._decoder, self._plt, self._starts = binary, decoder, plt, starts
        self._helpers, self._slots, self._nameless = {}, {}, {}
        self._searched = [{} for _ in range(DEPTH + 1)]
        arch = binary.arch
        self._helper_length, self._callees_pop = arch.abi.helper_length, arch.abi.callees_pop
        self._sp, self._word = arch.sp, arch.word

    def returns(self, pointer):
        return self.outcome(pointer, True) != NEVER_RETURNS

    def returns_through(self, slot):
        return self.through_slot(slot) != NEVER_RETURNS

    def runs_off_end(self, resume):
        return self.is_last(Effects(self._decoder.arch), resume)

    cdef tuple helper(self, Effects effects, uint64_t pointer):
        """The instructions of a short routine with no branch. It may work on its caller's frame:

            f:  mflr r0
                bl   _savegpr0_29       stores r29 to r31, and r0, for `f`
                stdu r1,-144(r1)

        Empty for any other function.
        """
        if not self._helper_length:
            return ()
        if (known := self._helpers.get(pointer)) is not None:
            return known
        cdef const Decoded *decoded
        cdef list body = []
        cdef uint64_t at = pointer
        cdef tuple found = ()
        for _ in range(self._helper_length):
            decoded = self._decoder.decode(effects, at)
            if decoded == NULL or decoded.conditional or decoded.system_call:
                break
            body.append(at)
            if decoded.flow == NEXT:
                at += decoded.size
            elif decoded.flow == JUMP and is_direct(decoded):
                at = decoded.target.addend
            else:
                found = tuple(body) if decoded.flow == RETURN else ()
                break
        self._helpers[pointer] = found
        return found

    cdef bint is_nameless_stub(self, uint64_t pointer) except -1:
        if (known := self._nameless.get(pointer)) is None:
            entry = self._plt.entry_at(pointer & self._decoder.code_mask)
            known = self._nameless[pointer] = entry is not None and entry.slot is None
        return known

    cdef int through_slot(self, uint64_t slot) except? -1:
        if (known := self._slots.get(slot)) is None:
            name, _ = self._plt.through(slot) or (None, None)
            known = self._slots[slot] = NEVER_RETURNS if never_returns(name) else UNSEEN
        return known

    cdef int outcome(self, uint64_t pointer, bint look_inside) except? -1:
        """By the callee's name, and if need be by its code."""
        return self._outcome(pointer, DEPTH if look_inside else 0)

    cdef int _outcome(self, uint64_t pointer, int depth) except? -1:
        cdef dict searched = self._searched[depth]
        if (known := searched.get(pointer)) is None:
            known = self._by_name(pointer)
            if known == UNNAMED:
                known = self._search(pointer, depth) if depth else UNSEEN
            searched[pointer] = known
        return known

    cdef int _by_name(self, uint64_t pointer) except? -1:
        address = pointer & self._decoder.code_mask
        if (entry := self._plt.entry_at(address)) is not None:
            return NEVER_RETURNS if never_returns(entry.name) else UNSEEN
        symbol = self._binary.symbols.at(address)
        named = symbol is not None and symbol.start == address and never_returns(symbol.name)
        return NEVER_RETURNS if named else UNNAMED

    cdef int _search(self, uint64_t start, int depth) except? -1:
        """Looks for a path to a return, past as few calls as it can."""
        cdef Effects effects = Effects(self._decoder.arch)
        cdef PairSet seen = PairSet()
        # An instruction adds at most two places to look at, or one and a call.
        cdef uint64_t pending[2 * SEARCH_LIMIT + 2]
        cdef Waiting calls[SEARCH_LIMIT + 1]
        cdef Waiting call
        cdef int pending_count = 1, call_count = 0, calls_passed = 0, found = NEVER_RETURNS, named
        cdef const Decoded *decoded
        cdef uint64_t pointer
        pending[0] = start
        while pending_count or calls_passed < call_count:
            if not pending_count:
                call, calls_passed = calls[calls_passed], calls_passed + 1
                if not self.is_last(effects, call.resume) and not (
                    call.is_direct and self._outcome(call.callee, depth - 1) == NEVER_RETURNS
                ):
                    pending[0], pending_count = call.resume, 1
                continue
            pending_count -= 1
            pointer = pending[pending_count]
            if seen.find(pointer, 0) >= 0:
                continue
            decoded = self._decoder.decode(effects, pointer)
            if decoded == NULL or seen.number(pointer, 0) >= SEARCH_LIMIT:
                return UNSEEN
            if decoded.flow == RETURN:
                return self._popped(decoded)
            if decoded.flow == CALL:
                calls[call_count] = Waiting(
                    pointer + decoded.size, decoded.target.addend, is_direct(decoded)
                )
                call_count += 1
            elif decoded.flow == JUMP:
                named = self._by_name(decoded.target.addend) if is_direct(decoded) else UNSEEN
                if named == UNNAMED:
                    pending[pending_count] = decoded.target.addend
                    pending_count += 1
                elif named == UNSEEN:
                    found = UNSEEN
            if decoded.predicates:  # it makes others conditional, which we do not follow here
                found = UNSEEN
            if decoded.flow == NEXT or decoded.conditional or decoded.predicate != ABSENT:
                pending[pending_count] = pointer + decoded.size
                pending_count += 1
        return found

    cdef int _popped(self, const Decoded *decoded) noexcept:
        cdef Term sp = written_to(decoded, self._sp)
        if self._callees_pop and sp != NULL and is_register(sp, self._sp):
            return max(sp.addend - self._word, 0)
        return 0

    cdef bint is_last(self, Effects effects, uint64_t resume) except -1:
        """Whether only padding lies between a call and the end of its function."""
        cdef uint64_t padded = resume, mask = self._decoder.code_mask
        cdef const Decoded *decoded
        while (decoded := self._decoder.decode(effects, padded)) != NULL and decoded.idle:
            if decoded.flow == STOP or padded - resume > LONGEST_PADDING:
                return True
            padded += decoded.size
        if self._lies_within_plain_code((resume & mask) - 1, padded & mask):
            return self._is_unstated and self._starts.is_known_entry(padded)
        if (span := self._starts.stated((resume & mask) - 1)) is not None:
            return padded & mask >= span.end
        return self._starts.is_entry(padded)

    cdef bint _lies_within_plain_code(self, uint64_t first, uint64_t last) except -1:
        """Whether the file says the same of both. One answer serves most calls of a function."""
        if not self._plain_start <= first < self._plain_end:
            alike = self._starts.alike_around(first)
            self._plain_start, self._plain_end = alike.start, alike.stop
            self._is_unstated = self._starts.stated(first) is None
        return self._plain_start <= first and last < self._plain_end
