#include "system.h"

/* Keeps a compiler from seeing that a loop is a memcpy, and so making memcpy call itself. */
#define OPAQUE() __asm__ volatile("")

/* A kernel of 32 bits has calls for times of either width, or for only one of them. */
typedef struct {
    long seconds, nanoseconds;
} Timespec;
typedef struct {
    long long seconds, nanoseconds;
} Timespec64;

char **environment;
static unsigned long *auxiliary_vector;

__attribute__((used)) _Noreturn void start(long *stack) {
    char **arguments = (char **)(stack + 1), **after = environment = arguments + *stack + 1;
    while (*after++) {
    }
    auxiliary_vector = (unsigned long *)after;
    exit_with(main(arguments));
}

_Noreturn void exit_with(int status) {
    for (;;)
        SYSCALL(exit_group, status);
}

unsigned long auxiliary_value(unsigned long tag) {
    for (unsigned long *entry = auxiliary_vector; *entry; entry += 2)
        if (*entry == tag)
            return entry[1];
    return 0;
}

/* It copies upwards, which memmove relies on. */
void *memcpy(void *to, const void *from, size_t size) {
    typedef struct {
        long words[4];
    } Block;
    u8 *out = to;
    const u8 *in = from;
    if (((size_t)out | (size_t)in) % sizeof(long) == 0)
        for (; size >= sizeof(Block); size -= sizeof(Block)) {
            Block block = *(const Block *)in;
            *(Block *)out = block;
            in += sizeof(Block), out += sizeof(Block);
            OPAQUE();
        }
    while (size--) {
        *out++ = *in++;
        OPAQUE();
    }
    return to;
}

void *memmove(void *to, const void *from, size_t size) {
    if (to < from)
        return memcpy(to, from, size);
    while (size--) {
        ((u8 *)to)[size] = ((const u8 *)from)[size];
        OPAQUE();
    }
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (u8 *out = to; size--;) {
        *out++ = byte;
        OPAQUE();
    }
    return to;
}

int memcmp(const void *one, const void *other, size_t size) {
    for (const u8 *a = one, *b = other; size--; a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

u64 divide(u64 dividend, u64 divisor) {
    u64 rest = 0, quotient = 0;
    for (int bit = 0; bit < 64; bit++) {
        rest = rest << 1 | dividend >> 63;
        dividend <<= 1, quotient <<= 1;
        if (rest >= divisor)
            rest -= divisor, quotient |= 1;
    }
    return quotient;
}

/* Shell's method. */
void sort(void *items, size_t count, size_t size, size_t key_at) {
    u64 moved[8];
    u8 *first = items, *end = first + count * size;
    for (size_t gap = count / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11)
        for (u8 *item = first + gap * size; item < end; item += size) {
            u64 key = *(u64 *)(item + key_at);
            u8 *at = item;
            memcpy(moved, item, size);
            for (; at >= first + gap * size && *(u64 *)(at - gap * size + key_at) > key;
                 at -= gap * size)
                memcpy(at, at - gap * size, size);
            memcpy(at, moved, size);
        }
}

void *allocate(u64 size) {
    enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 2 | MAP_ANONYMOUS };
    if (size != (size_t)size)
        return NULL;
    unsigned long address = SYSCALL(mmap, 0, MAX(size, 1), READ_WRITE, PRIVATE_ANONYMOUS, -1);
    return address > -4096UL ? NULL : (void *)address;
}

int open_file(const char *path, int flags) {
    return SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_LARGEFILE | O_NOCTTY, 0600);
}

void close_file(int fd) {
    if (fd >= 0)
        SYSCALL(close, fd);
}

static u64 file_time(const void *field) {
    const struct {
        STAT_TIME seconds, nanoseconds;
    } *time = field;
    return (u32)time->seconds * SECOND + (u32)time->nanoseconds;
}

int file_status(int fd, FileStatus *status) {
    enum { KIND = 0170000, REGULAR = 0100000 };
    u64 aligned[32];
    u8 *raw = (u8 *)aligned;
#if defined(SYS_statx)
    enum { AT_EMPTY_PATH = 0x1000, BASIC_FIELDS = 0x7ff };
    int error = SYSCALL(statx, fd, "", AT_EMPTY_PATH, BASIC_FIELDS, raw);
#elif defined(SYS_fstat64)
    int error = SYSCALL(fstat64, fd, raw);
#else
    int error = SYSCALL(fstat, fd, raw);
#endif
    if (error)
        return error;
    status->is_regular = (*(u32 *)(raw + STAT_MODE_AT) & KIND) == REGULAR;
    status->stamp.modified = file_time(raw + STAT_MODIFIED_AT);
    status->changed = file_time(raw + STAT_CHANGED_AT);
    memcpy(&status->inode, raw + STAT_INODE_AT, sizeof(u64));
    memcpy(&status->stamp.size, raw + STAT_SIZE_AT, sizeof(u64));
    return 0;
}

int rename_file(int folder, const char *from, const char *to) {
#ifdef SYS_renameat
    return SYSCALL(renameat, folder, from, folder, to);
#else
    return SYSCALL(renameat2, folder, from, folder, to, 0);
#endif
}

void set_nonblocking(int fd) {
    enum { F_GETFL = 3, F_SETFL = 4 };
    SYSCALL(fcntl, fd, F_SETFL, SYSCALL(fcntl, fd, F_GETFL) | O_NONBLOCK);
}

int seek(int fd, u64 offset) {
#ifdef SYS_llseek
    u64 reached;
    return SYSCALL(llseek, fd, offset >> 32, offset, &reached, 0);
#else
    unsigned long reached = SYSCALL(lseek, fd, offset, 0);
    return reached > -4096UL ? (int)reached : 0;
#endif
}

long read_all(int fd, void *buffer, size_t size) {
    size_t done = 0;
    while (done < size) {
        long count = SYSCALL(read, fd, (u8 *)buffer + done, size - done);
        if (count <= 0)
            return done ? (long)done : count;
        done += count;
    }
    return done;
}

long read_at(int fd, u64 offset, void *buffer, size_t size) {
    int error = seek(fd, offset);
    return error ? error : read_all(fd, buffer, size);
}

int write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        long count = SYSCALL(write, fd, (const u8 *)data + done, size - done);
        if (count < 0)
            return count;
        done += count;
    }
    return 0;
}

u64 clock_time(int clock) {
#ifdef SYS_clock_gettime
    Timespec time;
    if (!SYSCALL(clock_gettime, clock, &time))
        return (u32)time.seconds * SECOND + time.nanoseconds;
#endif
    Timespec64 wide = {0};
#ifdef SYS_clock_gettime64
    SYSCALL(clock_gettime64, clock, &wide);
#endif
    return wide.seconds * SECOND + wide.nanoseconds;
}

u64 now(void) { return clock_time(CLOCK_MONOTONIC); }

void wait_for(Watched *watched, int count, u64 timeout) {
    u64 seconds = divide(timeout, SECOND), rest = timeout - seconds * SECOND;
#ifdef SYS_ppoll
    if (SYSCALL(ppoll, watched, count, (&(Timespec){seconds, rest})) != -ENOSYS)
        return;
#endif
#ifdef SYS_ppoll_time64
    SYSCALL(ppoll_time64, watched, count, (&(Timespec64){seconds, rest}));
#endif
}

int fork_process(void) { return SYSCALL(clone, SIGCHLD); }
