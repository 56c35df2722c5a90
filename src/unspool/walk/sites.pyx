"""Numbers the sites that walks meet, and remembers what is known of each.

An answer comes from the notes of an earlier run; or else from the site's stretch of ordinary
code; and only where there is none, from a Python Site.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport resized
from unspool.walk.compiled cimport CompiledRule

from itertools import islice

from unspool.frames import End
from unspool.table.serial import rule_from_bytes, rule_to_bytes
from unspool.walk.proofs import proof_of_calling, proof_of_calling_lost
from unspool.walk.site import Site, traits_by_path

cdef object UNASKED = object()
cdef uint64_t FARTHEST = 1ULL << 60  # offset or address in a file: a key has room for no more

cdef enum:  # how a site is packed beside its offset
    INTERRUPTED = 1
    MODE_SHIFT = 1
    MODULE_SHIFT = 3


@cython.final
cdef class Home:
    def __cinit__(self, module, arch, methods):
        self.module, self.arch, self.topics = module, arch, {}
        self.binary, self.traits = module.binary if module else None, traits_by_path(module)
        if self.binary is not None:
            self.path, self.build_id = module.path, module.build_id
            self.has_thumb = bool(self.binary.arch.isa.thumb_flag)
            self.stretches = Stretches(self.binary, methods)

    cdef dict notes(self, str topic, Home about=None):
        """They last from run to run. They may depend on the file of `about` as well."""
        other = None if about is None or about.binary is self.binary else about.binary
        key = topic if other is None else (topic, other)
        if (notes := self.topics.get(key)) is None:
            notes = self.topics[key] = self.binary.store.notes(topic, other and other.store)
        return notes


# The questions whose answers are noted.

cdef object is_returnable(SiteTable table, uint32_t site):
    if table.entries[site].is_in_file and table.home(site).stretches.call_before(table.spot(site)):
        return True
    return table.site(site).can_be_returned_to()


cdef object first_rule(SiteTable table, uint32_t site):
    cdef KnownStretch stretch = table.stretch(site)
    if stretch is not None:
        if (rule := table.home(site).stretches.first_rule(stretch, table.spot(site))) is not None:
            return rule
    return next(map(rule_to_bytes, table.site(site).rules()), None)


cdef object called(SiteTable table, uint32_t site):
    cdef KnownStretch stretch = table.stretch(site)
    if stretch is None:
        return table.site(site).called()
    return table.home(site).stretches.called(stretch, table.spot(site))


cdef object function_start(SiteTable table, uint32_t site):
    cdef KnownStretch stretch = table.stretch(site)
    return table.site(site).function() if stretch is None else stretch.function(table.spot(site))


cdef object may_be_root(SiteTable table, uint32_t site):
    return table.site(site).may_be_root()


cdef object traits(SiteTable table, uint32_t site):
    return table.site(site).traits()


@cython.final
cdef class SiteTable:
    def __cinit__(self, tuple methods):
        self.methods, self.homes, self.module_numbers = methods, [], {}
        self.first_rules = " ".join(("first rules by", *methods))
        self.later_rules = " ".join(("later rules by", *methods))
        self.sites, self.pending, self.compiled = {}, {}, {}
        self.functions, self.first_sites = PairSet(), []
        self.numbers, self.calls, self.proofs = PairSet(), PairSet(), bytearray()

    def __dealloc__(self):
        for n in range(self.room):
            free(self.entries[n].rules)
        free(self.entries)

    cdef int64_t number(
        self, AddressSpace space, uint64_t at, bint interrupted, int mode
    ) except -1:
        cdef Range *mapped = mapping_of(space, at, interrupted)
        cdef uint64_t module = mapped.module if mapped != NULL else 0, offset = 0, key
        cdef int64_t number
        if not module:
            found = None
            if mapped != NULL:
                found = space.module_at(mapped)
            if (module := self.module_numbers.get(found or space.arch, 0)) == 0:
                self.homes.append(Home(found, space.arch, self.methods))
                module = self.module_numbers[found or space.arch] = len(self.homes)
        if mapped != NULL:
            mapped.module, offset = module, at - mapped.start + mapped.offset
        key = module << MODULE_SHIFT | mode << MODE_SHIFT | interrupted * INTERRUPTED
        number = self.numbers.find(key, offset)
        if number >= 0:
            return number
        if self.numbers.count == self.room:
            number = self.room
            self.entries = <Entry *>resized(self.entries, (2 * number + 1024) * sizeof(Entry))
            memset(self.entries + number, 0, (number + 1024) * sizeof(Entry))
            self.room = 2 * number + 1024
        number = self.numbers.number(key, offset)
        cdef Entry *entry = self.entries + number
        entry.returnable = entry.may_be_root = entry.dead_end = entry.stale = entry.traits = -1
        entry.step.second = ~0ULL
        binary = self.home(number).binary
        if binary is None or offset < (not interrupted):
            return number
        if (lookup := binary.code_address(offset - (not interrupted))) is not None:
            entry.address = <uint64_t>(lookup & 0xFFFFFFFFFFFFFFFF) + (not interrupted)
            entry.is_in_file = offset < FARTHEST and lookup < FARTHEST
        return number

    cdef uint64_t module(self, uint32_t site) noexcept:
        """The number of its Home, from 1."""
        return self.numbers.pairs[site].first >> MODULE_SHIFT

    cdef Home home(self, uint32_t site):
        return <Home>self.homes[self.module(site) - 1]

    cdef uint64_t key(self, uint32_t site) noexcept:
        """In the notes of its file, with the top bit spare. A dict hashes it by its lowest bits."""
        cdef Pair pair = self.numbers.pairs[site]
        return pair.second + pair.first % (1 << MODULE_SHIFT) * FARTHEST

    cdef Spot spot(self, uint32_t site) except *:
        cdef uint64_t bits = self.numbers.pairs[site].first
        cdef int mode = bits >> MODE_SHIFT & 3
        return Spot(
            address=self.entries[site].address,
            interrupted=bits & INTERRUPTED,
            knows_mode=mode != UNKNOWN_MODE,
            thumb=mode == THUMB_MODE,
            may_be_thumb=self.home(site).has_thumb,
        )

    cdef KnownStretch stretch(self, uint32_t site):
        """None if the site is not ordinary."""
        if not self.entries[site].is_in_file:
            return None
        if self.entries[site].stretch == NULL:
            found = self.home(site).stretches.around(self.spot(site))
            self.entries[site].stretch = <PyObject *>found
        return <KnownStretch>self.entries[site].stretch

    cdef object site(self, uint32_t site):
        cdef Spot spot = self.spot(site)
        if (found := self.sites.get(site)) is None:
            home, offset = self.home(site), self.numbers.pairs[site].second
            thumb = spot.thumb if spot.knows_mode else None
            found = Site(self.methods, home.arch, home.module, offset, spot.interrupted, thumb)
            self.sites[site] = found
        return found

    cdef object _answer(self, uint32_t site, str topic, Question question):
        if not self.entries[site].is_in_file:
            return question(self, site)
        cdef dict notes = self.home(site).notes(topic)
        cdef object key = self.key(site)
        if (answer := notes.get(key, UNASKED)) is UNASKED:
            answer = notes[key] = question(self, site)
        return answer

    cdef object _later_rule(self, uint32_t site, int number):
        cdef bint lasts = self.entries[site].is_in_file
        cdef dict notes = self.home(site).notes(self.later_rules) if lasts else {}
        key = self.key(site), number
        if (rule := notes.get(key, UNASKED)) is UNASKED:
            if site not in self.pending:
                rules = islice(self.site(site).rules(), number, None)
                self.pending[site] = map(rule_to_bytes, rules)
            rule = notes[key] = next(self.pending[site], None)
        else:
            self.pending.pop(site, None)  # it would be one behind
        return rule

    cdef int _proof(self, uint32_t site, uint32_t callee) except -1:
        """It is noted with the caller's file, if it depends on the two files alone."""
        cdef Home home = self.home(site), other = self.home(callee)
        cdef dict notes = {}
        key = self.key(site), self.key(callee)
        if self.entries[site].is_in_file and self.entries[callee].is_in_file:
            notes = home.notes("proofs", other)
        elif self.entries[site].is_in_file and other.module and other.module.is_generated:
            if not other.module.memory:
                notes, key = home.notes("proofs of calling generated code"), self.key(site)
        if (proof := notes.get(key)) is None:
            proof = notes[key] = int(proof_of_calling(self.site(site), self.site(callee)))
        return proof

    cdef uint64_t function(self, uint32_t site) except? 0:
        """Where it starts, in the file; 0 if that is not known."""
        cdef Entry *entry = self.entries + site
        if not entry.knows_function:
            entry.function = self._answer(site, "functions", function_start) or 0
            number = self.functions.number(self.module(site), entry.function)
            if number == len(self.first_sites):
                self.first_sites.append(site)
            entry.first_in_function, entry.knows_function = self.first_sites[number], True
        return entry.function

    cdef bint fetch_rule(self, uint32_t site) except -1:
        """Adds the site's next Rule to its entry. False if it has no more."""
        cdef Entry *entry = self.entries + site
        if entry.exhausted:
            return False
        if entry.count:
            rule = self._later_rule(site, entry.count)
        else:
            rule = self._answer(site, self.first_rules, first_rule)
        if rule is None:
            entry.exhausted = True
            self.pending.pop(site, None)
            return False
        compiled = self.compiled.get(rule)
        if compiled is None:
            compiled = self.compiled[rule] = CompiledRule(rule_from_bytes(rule))
        entry.rules = <PyObject **>resized(entry.rules, (entry.count + 1) * sizeof(PyObject *))
        entry.rules[entry.count] = <PyObject *>compiled
        entry.count += 1
        return True

    cdef bint has_rule(self, uint32_t site, int number) except -1:
        """For one who goes through them in order."""
        return number < self.entries[site].count or self.fetch_rule(site)

    cdef bint may_be_root(self, uint32_t site) except -1:
        if self.entries[site].may_be_root < 0:
            self.entries[site].may_be_root = self._answer(site, "may be root", may_be_root)
        return self.entries[site].may_be_root

    cdef int traits(self, uint32_t site) except -1:
        if self.entries[site].traits < 0:
            self.entries[site].traits = self._answer(site, "traits", traits)
        return self.entries[site].traits | self.home(site).traits

    cdef bint returnable(self, uint32_t site) except -1:
        if self.entries[site].returnable < 0:
            self.entries[site].returnable = self._answer(site, "returnable", is_returnable)
        return self.entries[site].returnable

    cdef int dead_end(self, uint32_t site) except -1:
        if self.entries[site].dead_end < 0:
            self.entries[site].dead_end = tuple(End).index(self.site(site).dead_end())
        return self.entries[site].dead_end

    cdef int stale(self, uint32_t site) except -1:
        """A bit for each entry of a kernel's chain that is no return address."""
        if self.entries[site].stale < 0:
            self.entries[site].stale = sum([1 << n for n in self.site(site).stale_chain_entries()])
        return self.entries[site].stale

    cdef int proof(self, uint32_t site, uint32_t callee) except -1:
        if self.calls.find(site, callee) < 0:
            self.proofs.append(self._proof(site, callee))
        return self.proofs[self.calls.number(site, callee)]

    cdef int proof_past_lost(self, uint32_t site, uint32_t callee, uint64_t distance) except -1:
        cdef uint64_t key = distance + 1 << 32 | callee
        if self.calls.find(site, key) < 0:
            self.proofs.append(proof_of_calling_lost(self.site(site), self.site(callee), distance))
        return self.proofs[self.calls.number(site, key)]

    cdef int64_t other_function(self, uint32_t site, uint32_t callee) except -1:
        """A site in the callee's function, if the call at `site` names another; else NO_SITE."""
        cdef Entry *caller = self.entries + site
        if not caller.knows_target:
            target = (self._answer(site, "called", called) or 0) & 0xFFFFFFFFFFFFFFFF
            caller.target, caller.knows_target = target, True
        if not (caller.target and self.function(callee)):
            return NO_SITE
        # A stub in one file can have the very address that a function has in another.
        if self.function(callee) == caller.target and self.module(callee) == self.module(site):
            return NO_SITE
        return self.entries[callee].first_in_function
