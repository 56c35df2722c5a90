"""Builds each step's frames from notes on its site, which hold at whatever address it runs.

The store takes no NamedTuple, so a Function, a Source and a TailCall are noted as plain tuples.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from unspool.walk.sites cimport NO_SITE, Home, SiteTable
from unspool.walk.stretches cimport KnownStretch, as_place, lookup_of
from unspool.walk.walker cimport StepKey, Walker

from unspool.frames import Frame, Kind, Method
from unspool.symbolize.demangle import mangled_by_mishap
from unspool.symbolize.lines import NOWHERE

cdef tuple METHODS = tuple(Method), NO_SOURCES = tuple(map(tuple, NOWHERE))
cdef object CALL = Kind.CALL, SIGNAL = Kind.SIGNAL, INLINE = Kind.INLINE, TAIL_CALL = Kind.TAIL_CALL
cdef object new_tuple = tuple.__new__


cdef inline object frame(
    address, kind, method, function=None, function_offset=None, file=None, line=None, module=None,
    build_id=None, module_address=None, function_address=None, function_suffix=None,
):
    """As `Frame(...)`, whose constructor is in Python."""
    return new_tuple(Frame, (
        address, kind, method, function, function_offset, file, line, module,
        build_id, module_address, function_address, function_suffix,
    ))


cpdef tuple frames_in_file(address, kind, method, path, build_id, in_file, function, sources):
    cdef list frames = []
    cdef Py_ssize_t inlined = len(sources) - 1
    name, start, suffix = function
    for callee, file, line in sources:
        if len(frames) < inlined:
            found = frame(
                address, INLINE, method, callee, None, file, line, path, build_id, in_file
            )
        else:
            offset = None if start is None else in_file - start
            found = frame(
                address, kind, method, name, offset, file, line, path, build_id, in_file, start,
                suffix,
            )
        frames.append(found)
    return tuple(frames)


cpdef tuple tail_call_frames(address, method, tail_calls, caller, callee):
    cdef list frames = []
    for name, start, in_callers_file in tail_calls:
        module = caller if in_callers_file else callee
        frames.append(frame(
            address, TAIL_CALL, method, name, None, None, None, module.path,
            module.binary.elf.build_id, None, start,
        ))
    return tuple(frames)


cdef inline tuple plain(items):
    return tuple([tuple(item) for item in items])


@cython.final
cdef class KnownFrames:
    cdef Walker walker
    cdef SiteTable table
    cdef object frames_at, tail_calls_at
    cdef str topic
    cdef bint lines, tail_calls

    def __cinit__(self, Walker walker not None, frames_at, tail_calls_at, lines, tail_calls):
        self.walker, self.table = walker, walker.table
        self.frames_at, self.tail_calls_at = frames_at, tail_calls_at
        self.lines, self.tail_calls = lines, tail_calls
        self.topic = "frames with lines" if lines else "frames"

    def frames(self, uint32_t number):
        cdef StepKey step = self.walker.step_key(number)
        if step.site == NO_SITE or not self.table.entries[step.site].is_in_file:
            return self.frames_at(self.walker.step(number))
        cdef Home home = self.table.home(step.site)
        cdef object key = self.table.key(step.site) | <uint64_t>step.trampoline << 63
        cdef object address = step.address, method = METHODS[step.method]
        cdef dict notes = home.notes(self.topic)
        if (note := notes.get(key)) is None:
            note = self._note(home, step)
            if (not self.lines or home.binary.names.lines.lasting) and not mangled_by_mishap:
                notes[key] = note
        function, is_signal, sources = note
        frames = frames_in_file(
            address, SIGNAL if is_signal else CALL, method, home.path, home.build_id,
            self.table.entries[step.site].address, function, sources,
        )
        if step.callee != NO_SITE and self.tail_calls and (left := self._tail_calls(home, step)):
            callee = self.table.home(step.callee).module
            return tail_call_frames(address, method, left, home.module, callee) + frames
        return frames

    cdef tuple _note(self, Home home, StepKey step):
        """Its Function, whether its frame is a signal's, and its Sources."""
        cdef KnownStretch stretch = None if step.trampoline else self.table.stretch(step.site)
        names = home.binary.names
        if stretch is None:
            site = self.table.site(step.site)
            place = site.place_to_name(step.trampoline)
            sources = plain(names.sources_at(place.lookup)) if self.lines else NO_SOURCES
            return tuple(names.function_at(place)), site.kind(step.trampoline) is SIGNAL, sources
        spot = self.table.spot(step.site)
        if (start := stretch.function(spot)) != stretch.named_function:
            if stretch.stretch.is_go:
                function = names.function_at(as_place(spot))
            else:
                function = names.function_of(stretch.stretch.symbol, start)
            stretch.note, stretch.named_function = (tuple(function), False, NO_SOURCES), start
        if not (self.lines and names.has_sources):
            return stretch.note
        function, is_signal, _ = stretch.note
        return function, is_signal, plain(names.sources_at(lookup_of(spot)))

    cdef tuple _tail_calls(self, Home home, StepKey step):
        """They follow from the function that was called and the one that runs."""
        cdef Home other = self.table.home(step.callee)
        cdef dict notes = home.notes("tail calls", other)
        cdef uint64_t running = self.table.function(step.callee)
        key = self.table.entries[step.site].target, running
        if (left := notes.get(key)) is None:
            left = plain(self.tail_calls_at(self.table.site(step.site), other.binary, running))
            if not mangled_by_mishap:
                notes[key] = left
        return left
