/* deaths.c, and the ways in which C++ dies. */
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "common.h"

namespace bank {
struct Overdrawn : std::runtime_error { using runtime_error::runtime_error; };
struct Frozen { int account; };

/* Its what() is not the text that it gave its base. */
struct Closed : std::logic_error {
    Closed() : logic_error("hidden") {}
    const char *what() const noexcept override { return "the bank is closed"; }
};

struct Noted { virtual ~Noted() {} long note = 0; };
struct Audit : Noted, std::exception {
    std::string text = "the books of the year do not balance";
    const char *what() const noexcept override { return text.c_str(); }
};
}

#define THROWS(name, what) APART void name() { if (opaque(1)) throw what; sink++; }
THROWS(throws, std::runtime_error("no such account: \x1b[2J" + std::to_string(opaque(7))))
THROWS(throws_derived, bank::Overdrawn("by 12 euros"))
THROWS(throws_override, bank::Closed())
THROWS(throws_second_base, bank::Audit())
THROWS(throws_plain, bank::Frozen{3})
THROWS(throws_int, 3)
THROWS(throws_bad_alloc, std::bad_alloc())
THROWS(throws_system_error, std::system_error(2, std::generic_category(), "open"))

APART void out_of_range() { sink = std::vector<int>(2).at(opaque(5)); }
APART void promises() noexcept { throws_derived(); sink++; }
APART void aborts_in_catch() { try { throws_derived(); } catch (...) { abort(); } }
APART void terminates_later() { try { throws_derived(); } catch (...) {} std::terminate(); }
APART void throws_after_others() { try { throws_derived(); } catch (...) {} throws_int(); }
APART void rethrows_nothing() { if (opaque(1)) throw; }
APART void own_handler() { std::set_terminate([] { abort(); }); throws_derived(); sink++; }

APART void rethrows()
{
    std::exception_ptr kept;
    try { throws_derived(); } catch (...) { kept = std::current_exception(); }
    std::rethrow_exception(kept);
}

#define MORE_WAYS \
    NAMED(throws), NAMED(throws_derived), NAMED(throws_override), NAMED(throws_second_base), \
    NAMED(throws_plain), NAMED(throws_int), NAMED(throws_bad_alloc), NAMED(throws_system_error), \
    NAMED(out_of_range), NAMED(promises), NAMED(aborts_in_catch), NAMED(terminates_later), \
    NAMED(throws_after_others), NAMED(own_handler), NAMED(rethrows), NAMED(rethrows_nothing)
#include "deaths.c"
