"""Keeps the named frames of each site with its other answers, whatever address it runs at."""

cimport cython
from libc.stdint cimport uint32_t

from unspool.native.pairs cimport Pair
from unspool.walk.sites cimport FUNCTION, NO_SITE, Home, SiteTable
from unspool.walk.walker cimport Walker

from unspool.frames import Frame, Kind, Method

cdef tuple KINDS = tuple(Kind), METHODS = tuple(Method)


@cython.final
cdef class KnownFrames:
    cdef Walker walker
    cdef object frames_at, lasts, name

    def __cinit__(self, Walker walker not None, frames_at, lasts, name):
        self.walker, self.frames_at, self.lasts, self.name = walker, frames_at, lasts, name

    def frames(self, uint32_t number):
        if number >= self.walker.steps.count:
            raise IndexError(number)
        cdef SiteTable table = self.walker.table
        cdef Pair pair = self.walker.steps.pairs[number]
        cdef uint32_t site = pair.second >> 36, callee = pair.second >> 8 & NO_SITE
        cdef tuple row, rows
        if site == NO_SITE or (key := table.key(site)) is None:
            return self.frames_at(self.walker.step(number))
        cdef Home home = table.home(site), other = home
        if callee != NO_SITE:
            other = table.home(callee)
            key = key, other is home or other.answers.identity, table.ask(callee, FUNCTION)
        if pair.second & 32:  # left as a signal's trampoline
            key = (key,)
        cdef dict known = home.answers[self.name]
        paths = other.module.path, home.module.path
        if (rows := known.get(key)) is None:
            step = self.walker.step(number)
            frames = self.frames_at(step)
            if self.lasts(step.site):
                known[key] = tuple([
                    (KINDS.index(row[1]), *row[3:7], row[7] == paths[1], *row[8:])
                    for row in map(tuple, frames)
                ])
            return frames
        address, method = pair.first, METHODS[pair.second & 15]
        return tuple([
            tuple.__new__(Frame, (
                address, KINDS[row[0]], method, row[1], row[2], row[3], row[4], paths[row[5]],
                *row[6:],
            ))
            for row in rows
        ])
