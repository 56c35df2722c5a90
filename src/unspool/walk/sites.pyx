"""Numbers the sites that walks meet, and remembers each answer of their Python Site.

A Site is made only for a question that no earlier run has answered.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport resized
from unspool.walk.compiled cimport CompiledRule

from itertools import islice

from unspool.frames import End
from unspool.rule import as_plain, from_plain
from unspool.walk.site import Site, known_of

cdef tuple QUESTIONS = (
    "address", "can_be_returned_to", "first_rule", "called", "function", "may_be_root", "traits",
    "later_rule",
)
cdef object UNASKED = object()


@cython.final
cdef class Home:
    def __cinit__(self, module, arch, methods):
        self.module, self.arch, self.answers = module, arch, known_of(module)
        if self.answers is not None:
            self.tables = tuple([self.answers[" ".join((q, *methods))] for q in QUESTIONS])


@cython.final
cdef class SiteTable:
    def __cinit__(self, tuple methods):
        self.methods, self.homes, self.module_numbers = methods, [], {}
        self.sites, self.pending, self.compiled, self.functions = {}, {}, {}, {}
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
        key = module << 3 | mode << 1 | interrupted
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
        entry.address = (self.ask(number, ADDRESS) or 0) & 0xFFFFFFFFFFFFFFFF
        return number

    cdef Home home(self, uint32_t site):
        return <Home>self.homes[(self.numbers.pairs[site].first >> 3) - 1]

    cdef object key(self, uint32_t site):
        """Among the answers for its module. None if they are not kept."""
        cdef Pair pair = self.numbers.pairs[site]
        if pair.second >> 60 or self.home(site).tables is None:
            return None
        return pair.second << 3 | pair.first & 7

    cdef object site(self, uint32_t site):
        cdef Pair pair = self.numbers.pairs[site]
        cdef int mode = pair.first >> 1 & 3
        if (found := self.sites.get(site)) is None:
            home, thumb = self.home(site), None if mode == UNKNOWN_MODE else mode == THUMB_MODE
            place = pair.second, <bint>(pair.first & 1), thumb
            found = self.sites[site] = Site(self.methods, home.arch, home.module, *place)
        return found

    cdef object ask(self, uint32_t site, Question question):
        key = self.key(site)
        cdef dict known = None if key is None else self.home(site).tables[<int>question]
        answer = UNASKED if known is None else known.get(key, UNASKED)
        if answer is UNASKED:
            found = self.site(site)
            answer = getattr(found, QUESTIONS[<int>question])()
            if known is not None and found.place is not None:
                known[key] = answer
        return answer

    cdef object later_rule(self, uint32_t site, int number):
        key = self.key(site)
        cdef dict known = {} if key is None else self.home(site).tables[<int>LATER_RULE]
        if (rule := known.get((key, number), UNASKED)) is not UNASKED:
            return rule
        if site not in self.pending:
            self.pending[site] = map(as_plain, islice(self.site(site).rules(), number, None))
        rule = next(self.pending[site], None)
        if self.site(site).place is not None:
            known[key, number] = rule
        return rule

    cdef int ask_proof(self, uint32_t site, uint32_t callee) except -1:
        """The answer is kept with the caller's, if it depends on the two files alone."""
        cdef Home home = self.home(site), other = self.home(callee)
        cdef dict known = {}
        key = self.key(site), self.key(callee)
        if None not in key:
            known = home.answers[f"proof {other.answers.identity}"]
        elif key[0] is not None and other.module is not None and other.module.is_generated:
            known = {} if other.module.memory else home.answers["proof in generated code"]
        if (proof := known.get(key)) is None:
            proof = known[key] = int(self.site(site).proof_of_calling(self.site(callee)))
        return proof

    cdef bint fetch_rule(self, uint32_t site) except -1:
        """Adds the site's next Rule to its entry. False if it has no more."""
        cdef Entry *entry = self.entries + site
        if entry.exhausted:
            return False
        rule = self.later_rule(site, entry.count) if entry.count else self.ask(site, FIRST_RULE)
        if rule is None:
            entry.exhausted = True
            self.pending.pop(site, None)
            return False
        compiled = self.compiled.get(rule)
        if compiled is None:
            compiled = self.compiled[rule] = CompiledRule(from_plain(rule))
        entry.rules = <PyObject **>resized(entry.rules, (entry.count + 1) * sizeof(PyObject *))
        entry.rules[entry.count] = <PyObject *>compiled
        entry.count += 1
        return True

    cdef bint has_rule(self, uint32_t site, int number) except -1:
        """For one who goes through them in order."""
        return number < self.entries[site].count or self.fetch_rule(site)

    cdef bint may_be_root(self, uint32_t site) except -1:
        if self.entries[site].may_be_root < 0:
            self.entries[site].may_be_root = self.ask(site, MAY_BE_ROOT)
        return self.entries[site].may_be_root

    cdef int traits(self, uint32_t site) except -1:
        if self.entries[site].traits < 0:
            self.entries[site].traits = self.ask(site, TRAITS)
        return self.entries[site].traits

    cdef bint returnable(self, uint32_t site) except -1:
        if self.entries[site].returnable < 0:
            self.entries[site].returnable = self.ask(site, RETURNABLE)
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
            self.proofs.append(self.ask_proof(site, callee))
        return self.proofs[self.calls.number(site, callee)]

    cdef int proof_past_lost(self, uint32_t site, uint32_t callee, uint64_t distance) except -1:
        cdef uint64_t key = distance + 1 << 32 | callee
        if self.calls.find(site, key) < 0:
            self.proofs.append(self.site(site).proof_of_calling_lost(self.site(callee), distance))
        return self.proofs[self.calls.number(site, key)]

    cdef int64_t other_function(self, uint32_t site, uint32_t callee) except -1:
        """A site in the callee's function, if the call at `site` names another; else NO_SITE."""
        cdef Entry *caller = self.entries + site
        cdef Entry *running = self.entries + callee
        if not caller.knows_target:
            target = (self.ask(site, CALLED) or 0) & 0xFFFFFFFFFFFFFFFF
            caller.target, caller.knows_target = target, True
        if caller.target and not running.knows_function:
            running.function, running.knows_function = self.ask(callee, FUNCTION) or 0, True
            key = self.numbers.pairs[callee].first >> 3, running.function
            running.first_in_function = self.functions.setdefault(key, callee)
        if caller.target and running.function and caller.target != running.function:
            return running.first_in_function
        return NO_SITE
