#include "core_locks.h"

#include "core_plan.h"
#include "core_threads.h"

enum { WAIT = 0, LOCK_PI = 6, WAIT_BITSET = 9, LOCK_PI2 = 13, FLAGS = 0x180 }; /* of futex() */
enum { LARGEST_TID = 1 << 22, LARGEST_ERROR = 4095 };

/* Once a thread waits, the futex word of glibc's usual kinds is 2. That of the others, and of
 * musl's, is the owner's tid with the top bit set. */
typedef struct {
    u32 musl_type, futex, count, owner, users, kind;
} Mutex;

/* Where it cannot be looked at, it is kept if it is `certainly` the argument of the call. */
static void keep_if_mutex(u64 futex, bool certainly) {
    const Load *load = load_from(futex);
    Mutex mutex = {0};
    if (futex & 3 || !load || futex < load->segment.address || !(load->segment.flags & PF_W))
        return;
    u64 start = MAX(futex - sizeof mutex.musl_type, load->segment.address);
    size_t size = sizeof mutex - sizeof mutex.musl_type;
    if (full.reads_anywhere)
        read_core_memory(futex, &mutex.futex, size);
    bool is_contended = (mutex.futex & 0x7ffff) == 2 && mutex.owner && mutex.owner < LARGEST_TID;
    bool has_waiters = mutex.futex >> 31 && (mutex.futex & 0x3fffffff) < LARGEST_TID;
    if (full.reads_anywhere ? is_contended || has_waiters : certainly)
        keep_range(start, futex + size - start);
}

/* The kernel refuses the wait that would close a cycle of mutexes with priority inheritance, and
 * that thread then forgets the mutex. But its word has the tid of another thread in the cycle. */
static void search_for_locks_of(const u32 *tids, size_t count) {
    enum { MOST_IN_ALL = 64 << 20, MOST_OF_EACH = 4 << 20 };
    static u32 data[16 << 10];
    size_t searched = 0, size;
    EACH_LOAD(load) {
        u64 at = load->segment.address, end = load->segment.flags & PF_W ? at + MOST_OF_EACH : 0;
        for (end = MIN(end, end_of(load)); at < end && searched < MOST_IN_ALL; at += size) {
            if (!(size = read_core_memory(at, data, sizeof data)))
                break;
            searched += size;
            for (size_t n = 0; n < size / sizeof *data; n++)
                for (size_t owner = 0; data[n] >> 31 && owner < count; owner++)
                    if (data[n] << 1 == tids[owner] << 1)
                        keep_if_mutex(at + n * sizeof *data, false);
        }
    }
}

static void keep_argument(const Thread *thread) {
    const RegisterLayout *layout = thread->layout;
    u64 futex = register_of(thread, layout->first_argument);
    keep_if_mutex(futex, true);
    keep_if_mutex(register_of(thread, layout->saved_first_argument), true);
    /* Before Linux 6.6, RISC-V has an error in its place. The caller then still has a copy. */
    for (int n = 0; -(u32)futex <= LARGEST_ERROR && n < layout->count; n++)
        keep_if_mutex(register_of(thread, n), false);
}

void keep_awaited_locks(void) {
    u32 inheriting[64];
    size_t count = 0;
    Thread thread;
    Note note;
    EACH_NOTE(note, at) {
        if (!parse_thread(&note, &thread))
            continue;
        u32 operation = register_of(&thread, thread.layout->second_argument) & ~FLAGS;
        bool inherits = operation == LOCK_PI || operation == LOCK_PI2;
        size_t before = plan_so_far().count;
        if (inherits || operation == WAIT || operation == WAIT_BITSET)
            keep_argument(&thread);
        if (inherits && plan_so_far().count > before && count < sizeof inheriting / sizeof(u32))
            inheriting[count++] = thread.tid;
    }
    if (count && full.reads_anywhere)
        search_for_locks_of(inheriting, count);
}
