#include "core_arguments.h"

#include "core_plan.h"
#include "full_core.h"

enum { MOST_WORDS = 1 << 13 };

/* The first thread's stack begins as below, and then has the bytes that AT_RANDOM points at, and
 * the strings. That thread may have ended, or be deep in an overflow, or on another stack.
 *
 *     argc  argv[0] ... NULL  envp[0] ... NULL  the auxiliary vector
 */
void keep_arguments(void) {
    size_t word = full.header.word, pointers = 0; /* in a row, counting downward */
    u64 top = core_auxiliary_value(AT_RANDOM), at = top & -(u64)word;
    for (int n = 0; n < MOST_WORDS && top && full.reads_anywhere; n++) {
        u64 value = word_in_memory(at -= word);
        if (pointers && value == pointers && !word_in_memory(at + (pointers + 1) * word)) {
            u64 first = word_in_memory(at + word), last = word_in_memory(at + pointers * word);
            keep_range(at, top - at);
            keep_range(first, MIN(last + size_of_text(last) - first, LONGEST_TEXT));
            return;
        }
        pointers = value > top ? pointers + 1 : 0;
    }
}
