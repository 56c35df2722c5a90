"""Numbers the sites that walks meet, and remembers each answer of their Python Site."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport resized
from unspool.walk.compiled cimport CompiledRule

from unspool.frames import End


@cython.final
cdef class SiteTable:
    def __cinit__(self, make_site):
        self.make_site = make_site
        self.modules, self.sites, self.pending = [None], [], []
        self.module_numbers, self.compiled, self.functions = {}, {}, {}
        self.numbers, self.calls, self.proofs = PairSet(), PairSet(), bytearray()

    def __dealloc__(self):
        for n in range(self.room):
            free(self.entries[n].rules)
        free(self.entries)

    cdef int64_t number(
        self, AddressSpace space, uint64_t at, bint interrupted, int mode
    ) except -1:
        cdef Range *mapped = mapping_of(space, at, interrupted)
        cdef uint64_t module = 0, offset = <uint64_t><PyObject *>space.arch, key
        cdef int64_t number
        cdef Entry *entry
        if mapped != NULL:
            if not mapped.module:
                found = space.module_of(space.mappings[mapped - space.ranges], space.arch)
                mapped.module = self.module_numbers.setdefault(found, len(self.modules))
                if mapped.module == len(self.modules):
                    self.modules.append(found)
            module, offset = mapped.module, at - mapped.start + mapped.offset
        key = module << 3 | mode << 1 | interrupted
        number = self.numbers.find(key, offset)
        if number >= 0:
            return number
        # Made before it is numbered, so that an exception leaves no number without a site.
        thumb = None if mode == UNKNOWN_MODE else mode == THUMB_MODE
        site = self.make_site(space.arch, self.modules[module], offset, interrupted, thumb)
        address, number = site.place.address if site.place else 0, self.numbers.count
        if number == self.room:
            self.entries = <Entry *>resized(self.entries, (2 * number + 1024) * sizeof(Entry))
            memset(self.entries + number, 0, (number + 1024) * sizeof(Entry))
            self.room = 2 * number + 1024
        entry = self.entries + number
        entry.address, entry.step.second = address & 0xFFFFFFFFFFFFFFFF, ~0ULL
        entry.returnable = entry.dead_end = entry.stale = -1
        self.sites.append(site)
        self.pending.append(None)
        return self.numbers.number(key, offset)

    cdef bint fetch_rule(self, uint32_t site) except -1:
        """Adds the site's next Rule to its entry. False if it has no more."""
        cdef Entry *entry = self.entries + site
        if entry.exhausted:
            return False
        if self.pending[site] is None:
            self.pending[site] = self.sites[site].rules()
        rule = next(self.pending[site], None)
        if rule is None:
            entry.exhausted, self.pending[site] = True, None
            return False
        compiled = self.compiled.get(rule)
        if compiled is None:
            compiled = self.compiled[rule] = CompiledRule(rule)
        entry.rules = <PyObject **>resized(entry.rules, (entry.count + 1) * sizeof(PyObject *))
        entry.rules[entry.count] = <PyObject *>compiled
        entry.count += 1
        return True

    cdef bint returnable(self, uint32_t site) except -1:
        if self.entries[site].returnable < 0:
            self.entries[site].returnable = self.sites[site].can_be_returned_to()
        return self.entries[site].returnable

    cdef int dead_end(self, uint32_t site) except -1:
        if self.entries[site].dead_end < 0:
            self.entries[site].dead_end = tuple(End).index(self.sites[site].dead_end())
        return self.entries[site].dead_end

    cdef int stale(self, uint32_t site) except -1:
        """A bit for each entry of a kernel's chain that is no return address."""
        if self.entries[site].stale < 0:
            self.entries[site].stale = sum([1 << n for n in self.sites[site].stale_chain_entries()])
        return self.entries[site].stale

    cdef int proof(self, uint32_t site, uint32_t callee) except -1:
        if self.calls.find(site, callee) < 0:
            self.proofs.append(self.sites[site].proof_of_calling(self.sites[callee]))
        return self.proofs[self.calls.number(site, callee)]

    cdef int64_t other_function(self, uint32_t site, uint32_t callee) except -1:
        """A site in the callee's function, if the call at `site` names another; else NO_SITE."""
        cdef Entry *caller = self.entries + site
        cdef Entry *running = self.entries + callee
        if not caller.knows_target:
            target = (self.sites[site].called() or 0) & 0xFFFFFFFFFFFFFFFF
            caller.target, caller.knows_target = target, True
        if caller.target and not running.knows_function:
            running.function, running.knows_function = self.sites[callee].function() or 0, True
            key = self.numbers.pairs[callee].first >> 3, running.function
            running.first_in_function = self.functions.setdefault(key, callee)
        if caller.target and running.function and caller.target != running.function:
            return running.first_in_function
        return NO_SITE
