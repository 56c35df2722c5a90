cimport cython
from libc.stdlib cimport free

from unspool.native.pairs cimport resized
from unspool.walk.machine cimport compile_location

from unspool.frames import Method


@cython.final
cdef class CompiledRule:
    def __cinit__(self, rule):
        self.rule, self.method, self.lost = rule, tuple(Method).index(rule.method), rule.lost
        self.signal, self.guess = rule.signal, rule.guess
        self.proof, self.loose, self.slides = rule.proof, rule.loose, rule.slides
        self.outermost = rule.return_address is None
        self.cfa = compile_location(rule.cfa)
        if not self.outermost:
            self.return_address = compile_location(rule.return_address)
        self.saved = <Saved *>resized(NULL, len(rule.saved) * sizeof(Saved))
        for slot, location in rule.saved:
            self.saved[self.saved_count] = Saved(slot, compile_location(location))
            self.saved_count += 1

    def __dealloc__(self):
        free(self.saved)
