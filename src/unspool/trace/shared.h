/* The memory that plugin.c writes and shared.pyx reads. It outlives a QEMU that crashes or is
   killed, and costs the program no file descriptor. Only the pages in use exist. */
#include <stdint.h>

enum {
    RINGS = 1024, /* threads that run at one time, in all processes */
    RING_WORDS = 1 << 18,
    BUCKETS = 1 << 16,
    MOST_RECORDS = 1 << 23,
    HEAP_BYTES = 1 << 29,
};

/* A ring holds the numbers of the blocks that a thread ran, and this plus the id of each thread or
   process that it started. */
#define BORN 0x80000000u

enum { RING_FREE, RING_CLAIMED, RING_LIVE, RING_ENDED };

struct ring {
    _Alignas(64) uint32_t written;
    _Alignas(64) uint32_t taken;
    uint32_t state, pid, tid;
};

/* A translated block: its bytes hold the size of each instruction, then the code. Or a file, which
   has no instructions: its bytes are its path, and its offset is its inode. */
struct record {
    uint64_t address, offset;
    uint32_t file, instructions, length;
    uint32_t bytes, next; /* where in the heap; the next record of the same bucket */
};

struct shared {
    uint32_t tracer, closed, rings_used, records_used, heap_used, untraced;
    struct ring rings[RINGS];
    uint32_t buckets[BUCKETS];
    struct record records[MOST_RECORDS]; /* numbered from 1 */
    uint8_t heap[HEAP_BYTES];
    uint32_t words[RINGS][RING_WORDS];
};

#define acquire(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
