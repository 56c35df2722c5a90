"""Whether a guess may have skipped a function, so that its stack cannot be called whole."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport llabs

from unspool.walk.machine cimport Machine
from unspool.walk.search cimport (
    SCAN_REACH, has_back_chain, may_return_by_link, returns_elsewhere, word_at,
)
from unspool.walk.sites cimport SiteTable
from unspool.walk.stepping cimport Found
from unspool.walk.trial cimport UPHELD

from unspool.frames import Method
from unspool.rule import Proof
from unspool.walk.site import Trait

cdef int BY_RECORD = tuple(Method).index(Method.FRAME_POINTER), CERTAIN = Proof.CERTAIN
cdef int GENERATED = Trait.GENERATED, HAS_BOUNDS = Trait.HAS_BOUNDS

cdef int LARGEST_INTERPRETER = 1 << 17  # bytes of HotSpot's code
cdef uint64_t LARGEST_ARGUMENTS = 1 << 11  # bytes by which it grows a caller's frame


cdef bint is_accounted_for(Walk *walk, const Search *search, const Step *step) except -1:
    """Whether the step's call names the function below, or the ABI leaves no room for another."""
    cdef const Found *here = &search.below.found
    if has_back_chain(walk) and step.found.method == BY_RECORD and not here.interrupted:
        return True  # every function that calls has a link in it
    return (<SiteTable>walk.table).proof(step.found.site, here.site) == CERTAIN


cdef bint is_doubtful(
    Walk *walk, const Search *search, const Step *step, const Trial *trial
) except -1:
    """A function that was skipped has left its return address in what the step passed over."""
    if search.lost_at:
        return True
    if is_accounted_for(walk, search, step):
        return False
    if search.traits & GENERATED and step.found.method == BY_RECORD:
        return skips_generated_code(walk, search, step)
    if trial.standing < UPHELD or may_return_by_link(walk, search, step):
        return True
    cdef uint64_t at = search.below.registers.values[walk.machine.sp]
    if step.slot - at > SCAN_REACH:
        return True
    while at < step.slot:
        if returns_elsewhere(walk, word_at(walk, at), step):
            return True
        at += walk.machine.word
    return False


cdef bint skips_generated_code(Walk *walk, const Search *search, const Step *step) except -1:
    """A JIT's frames hold many stale pointers to its code, so only two signs count.

    A function that has not yet built its frame has its return address on top. And one that keeps
    no record, as HotSpot's by default, still saves the frame pointer beside its return address.
    """
    cdef const Machine *machine = walk.machine
    cdef const Found *here = &search.below.found
    cdef uint64_t at = search.below.registers.values[machine.sp], pointer
    cdef uint64_t record = search.below.registers.values[machine.record]
    if here.interrupted and not search.traits & HAS_BOUNDS:
        if may_return_by_link(walk, search, step):
            return True
        if machine.link < 0 and returns_elsewhere(walk, word_at(walk, at), step):
            return True
    if step.slot - at > SCAN_REACH:
        return True
    if not is_record_of_runtime(walk, record, step):
        return False
    while at < min(record, step.slot):
        if word_at(walk, at) == record:
            pointer = word_at(walk, at + machine.word)
            # One that is near the pc was left by an earlier call from the same code.
            if llabs(pointer - here.address) > LARGEST_INTERPRETER:
                if returns_elsewhere(walk, pointer, step):
                    return True
        at += machine.word
    return False


cdef inline bint is_record_of_runtime(Walk *walk, uint64_t record, const Step *step) except -1:
    """Whether it can be one of those that HotSpot always keeps.

    Its entry stub returns to a file. Its interpreter notes its caller's stack pointer just below.
    """
    if not (<SiteTable>walk.table).traits(step.found.site) & GENERATED:
        return True
    return word_at(walk, record - walk.machine.word) - step.cfa < LARGEST_ARGUMENTS
