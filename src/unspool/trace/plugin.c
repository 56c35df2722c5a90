/* A TCG plugin that notes each block that a thread runs. It knows no instruction set.

   Arguments: shared=FILE, laid out as in shared.h; clone=N for each system call that makes threads;
   probe=N to exit with that status at once, which shows that this QEMU can load the plugin. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shared.h"

/* Distributions ship no header. These are the same in versions 1 to 7 of QEMU's interface. */
struct block;
struct instruction;
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int, void *);
size_t qemu_plugin_tb_n_insns(const struct block *);
uint64_t qemu_plugin_tb_vaddr(const struct block *);
struct instruction *qemu_plugin_tb_get_insn(const struct block *, size_t);
size_t qemu_plugin_insn_size(const struct instruction *);
void *qemu_plugin_insn_haddr(const struct instruction *);

/* Until version 7 a callback got the plugin's id first. From then on it gets, last, a pointer that
   was registered with it. We use neither. */
#ifdef INTERFACE_7
#define CALLBACK(...) (__VA_ARGS__, void *user_data)
#define AND_USER_DATA(data) , data

int qemu_plugin_version = 7;
#else
#define CALLBACK(...) (uint64_t id, __VA_ARGS__)
#define AND_USER_DATA(data)

__attribute__((weak)) int qemu_plugin_num_vcpus(void); /* came with version 2 */

/* QEMU before 9.0 refuses any version above 1, and later ones any below 2. */
int qemu_plugin_version;

__attribute__((constructor)) static void choose_version(void)
{
    qemu_plugin_version = qemu_plugin_num_vcpus ? 2 : 1;
}
#endif

typedef void on_translation CALLBACK(struct block *block);
typedef void on_thread_end CALLBACK(unsigned cpu);
typedef void on_return CALLBACK(unsigned cpu, int64_t call, int64_t result);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, on_translation * AND_USER_DATA(void *));
void qemu_plugin_register_vcpu_exit_cb(uint64_t, on_thread_end * AND_USER_DATA(void *));
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t, on_return * AND_USER_DATA(void *));

enum { NAP_US = 100, NAPS_FOR_A_RING = 20000, MOST_CLONES = 4, SMALLEST_PAGE = 4096 };

static struct shared *shared;
static int64_t clones[MOST_CLONES];
static int clone_count;

static __thread __attribute__((tls_model("initial-exec"))) struct {
    struct ring *ring;
    uint32_t *words;
    uint32_t written, limit;
    unsigned cpu;
    bool untraced, forking;
} own;

/* ---- A thread's ring ---- */

static bool nap(void)
{
    if (acquire(&shared->closed) || (kill(shared->tracer, 0) && errno == ESRCH))
        return false;
    usleep(NAP_US);
    return true;
}

static bool claim_ring(void)
{
    for (uint32_t n = 0; n < RINGS; n++) {
        struct ring *ring = &shared->rings[n];
        if (!__sync_bool_compare_and_swap(&ring->state, RING_FREE, RING_CLAIMED))
            continue;
        for (uint32_t used; (used = acquire(&shared->rings_used)) <= n;)
            __sync_bool_compare_and_swap(&shared->rings_used, used, n + 1);
        ring->written = ring->taken = 0;
        ring->pid = getpid();
        ring->tid = syscall(SYS_gettid);
        release(&ring->state, RING_LIVE);
        own.ring = ring;
        own.words = shared->words[n];
        return true;
    }
    return false;
}

/* The program goes on untraced from here. */
static bool give_up(void)
{
    if (!own.untraced)
        __sync_fetch_and_add(&shared->untraced, 1);
    own.untraced = true;
    own.limit = own.written;
    return false;
}

static bool make_room(unsigned cpu)
{
    if (own.untraced)
        return false;
    own.cpu = cpu;
    for (int naps = 0; !own.ring && !claim_ring(); naps++)
        if (naps == NAPS_FOR_A_RING || !nap())
            return give_up();
    while ((own.limit = acquire(&own.ring->taken) + RING_WORDS) == own.written)
        if (!nap())
            return give_up();
    return true;
}

static inline void append(void *word)
{
    uint32_t at = own.written;
    own.words[at % RING_WORDS] = (uintptr_t)word;
    own.written = at + 1;
    release(&own.ring->written, at + 1);
}

static __attribute__((noinline, cold)) void note_slowly(unsigned cpu, void *word)
{
    if (make_room(cpu))
        append(word);
}

/* It runs before every block, so it builds no frame. */
static void note(unsigned cpu, void *word)
{
    if (own.written == own.limit)
        note_slowly(cpu, word);
    else
        append(word);
}

static void note_nothing_more(unsigned cpu, void *unused) { give_up(); }

static void thread_ended CALLBACK(unsigned cpu)
{
    if (own.ring && own.cpu == cpu)
        release(&own.ring->state, RING_ENDED);
}

static void before_fork(void) { own.forking = true; }

static void in_child(void) { memset(&own, 0, sizeof own); }

/* ---- Records, shared by all processes so that equal ones are kept once ---- */

static uint32_t hashed(uint32_t hash, const void *data, size_t length)
{
    for (const uint8_t *byte = data; length--; byte++)
        hash = (hash ^ *byte) * 16777619;
    return hash;
}

/* Its number, or 0 if there is no room. */
static uint32_t intern(struct record wanted, const void *bytes)
{
    size_t key = offsetof(struct record, bytes);
    uint32_t hash = hashed(hashed(2166136261, &wanted, key), bytes, wanted.length);
    uint32_t *bucket = &shared->buckets[(hash ^ hash >> 16) % BUCKETS];
    for (uint32_t n = acquire(bucket); n; n = shared->records[n].next) {
        struct record *known = &shared->records[n];
        if (!memcmp(known, &wanted, key) &&
            !memcmp(shared->heap + known->bytes, bytes, wanted.length))
            return n;
    }
    if (acquire(&shared->records_used) >= MOST_RECORDS || acquire(&shared->heap_used) >= HEAP_BYTES)
        return 0;
    uint32_t number = __sync_add_and_fetch(&shared->records_used, 1);
    wanted.bytes = __sync_fetch_and_add(&shared->heap_used, wanted.length);
    if (number >= MOST_RECORDS || wanted.bytes + wanted.length > HEAP_BYTES)
        return 0;
    memcpy(shared->heap + wanted.bytes, bytes, wanted.length);
    shared->records[number] = wanted;
    do
        shared->records[number].next = acquire(bucket);
    while (!__sync_bool_compare_and_swap(bucket, shared->records[number].next, number));
    return number;
}

/* ---- The files that QEMU has mapped for the program. It translates under a lock. ---- */

static struct mapping {
    uintptr_t start, end;
    uint64_t offset;
    uint32_t file;
} known_mappings[16];
static unsigned mapping_count;
static bool mappings_may_differ;

/* The text of /proc/self/maps. With 200 libraries, the kernel takes a millisecond to write it. */
static char *maps;

static void read_maps(void)
{
    FILE *file = fopen("/proc/self/maps", "re");
    size_t room = 0;
    free(maps);
    maps = NULL;
    if (!file)
        return;
    if (getdelim(&maps, &room, '\0', file) < 0 && maps)
        maps[0] = '\0';
    fclose(file);
}

static bool look_up_mapping(uintptr_t at, struct mapping *found)
{
    for (char *line = maps, *end; line && (end = strchr(line, '\n')); line = end + 1) {
        char *rest;
        found->start = strtoull(line, &rest, 16);
        found->end = strtoull(rest + 1, &rest, 16);
        if (at < found->start || at >= found->end)
            continue;
        struct record file = {0};
        char *path = memchr(rest, '/', end - rest);
        sscanf(rest, "%*s %" SCNx64 " %*s %" SCNu64, &found->offset, &file.offset);
        file.length = path ? end - path : 0;
        found->file = path ? intern(file, path) : 0;
        return true;
    }
    return false;
}

static struct mapping mapping_at(uintptr_t at)
{
    enum { KEPT = sizeof known_mappings / sizeof *known_mappings };
    struct mapping found;
    bool stale = __atomic_exchange_n(&mappings_may_differ, false, __ATOMIC_ACQ_REL);
    if (stale)
        mapping_count = 0;
    for (unsigned n = 0; n < mapping_count && n < KEPT; n++)
        if (known_mappings[n].start <= at && at < known_mappings[n].end)
            return known_mappings[n];
    if (stale || !look_up_mapping(at, &found)) {
        read_maps();
        if (!look_up_mapping(at, &found))
            return (struct mapping){0};
    }
    return known_mappings[mapping_count++ % KEPT] = found;
}

/* ---- QEMU's events ---- */

static void translated CALLBACK(struct block *block)
{
    size_t count = qemu_plugin_tb_n_insns(block), length = count;
    uint8_t bytes[count * (1 + 16)];
    const void *code = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(block, 0));
    for (size_t n = 0; n < count; n++)
        length += bytes[n] = qemu_plugin_insn_size(qemu_plugin_tb_get_insn(block, n));
    struct mapping mapping = mapping_at((uintptr_t)code);
    if (code) /* it is NULL for what QEMU plays itself, as the vsyscall page */
        memcpy(bytes + count, code, length - count);
    struct record record = {
        .address = qemu_plugin_tb_vaddr(block),
        .offset = mapping.file ? (uintptr_t)code - mapping.start + mapping.offset : 0,
        .file = mapping.file,
        .instructions = count,
        .length = code ? length : count,
    };
    uintptr_t number = intern(record, bytes);
    qemu_plugin_register_vcpu_tb_exec_cb(block, number ? note : note_nothing_more, 0,
                                         (void *)number);
}

static void returned CALLBACK(unsigned cpu, int64_t call, int64_t result)
{
    bool makes_task = own.forking;
    for (int n = 0; n < clone_count; n++)
        makes_task |= call == clones[n];
    if (makes_task && result > 0)
        note(cpu, (void *)(uintptr_t)(BORN | result));
    own.forking = false;
    /* A mapping is replaced only by mmap, mremap and shmat, which return its address. */
    if (result && result % SMALLEST_PAGE == 0)
        release(&mappings_may_differ, true);
}

int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    int file = -1;
    for (int n = 0; n < count; n++) {
        const char *value = strchr(arguments[n], '=') + 1;
        if (!strncmp(arguments[n], "probe=", 6))
            _exit(atoi(value));
        if (!strncmp(arguments[n], "clone=", 6) && clone_count < MOST_CLONES)
            clones[clone_count++] = atoi(value);
        if (!strncmp(arguments[n], "shared=", 7))
            file = open(value, O_RDWR);
    }
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        return errno;
    close(file);
    madvise(shared, sizeof *shared, MADV_DONTDUMP);
    pthread_atfork(before_fork, NULL, in_child);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated AND_USER_DATA(NULL));
    qemu_plugin_register_vcpu_syscall_ret_cb(id, returned AND_USER_DATA(NULL));
    qemu_plugin_register_vcpu_exit_cb(id, thread_ended AND_USER_DATA(NULL));
    return 0;
}
