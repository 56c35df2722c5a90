cimport cython
from libc.stdlib cimport free

from unspool.native.pairs cimport resized
from unspool.walk.machine cimport AT_CFA, SLOTS, compile_location

from unspool.frames import Method


@cython.final
cdef class CompiledRule:
    def __cinit__(self, rule):
        self.rule, self.method, self.lost = rule, tuple(Method).index(rule.method), rule.lost
        self.signal, self.guess, self.switches = rule.signal, rule.guess, rule.switches
        self.proof, self.loose, self.slides = rule.proof, rule.loose, rule.slides
        self.outermost, self.skips = rule.return_address is None, rule.skips
        self.if_zero = -1 if rule.if_zero is None else rule.if_zero
        self.cfa = compile_location(rule.cfa)
        if not self.outermost:
            self.return_address = compile_location(rule.return_address)
        self.saved = <Saved *>resized(NULL, len(rule.saved) * sizeof(Saved))
        for slot, location in rule.saved:
            self.saved[self.saved_count] = Saved(slot, compile_location(location))
            self.saved_count += 1
            self.saves |= 1ULL << <int>slot
        words = (rule.return_address, *[location for _, location in rule.saved])
        is_special = self.signal or self.guess or self.proof or self.loose or self.slides
        self.plain = (
            not (is_special or self.switches or self.skips or self.outermost)
            and not (rule.cfa.load or rule.cfa.addend)
            and self.if_zero < 0
            and rule.cfa.base >= 0
            and len(words) <= SLOTS
            and all([at.base == AT_CFA and at.load and not at.addend for at in words])
        )

    def __dealloc__(self):
        free(self.saved)
