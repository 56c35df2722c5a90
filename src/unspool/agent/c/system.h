/* The little of a C library that the agent needs. A call that fails gives minus its errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "constants.h"
#include "machine.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(value, multiple) (((value) + (multiple) - 1) / (multiple) * (multiple))

#define SYSCALL(name, ...) SYSCALL_OF_SIX(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYSCALL_OF_SIX(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* These are the same on every architecture that unspool knows. constants.h has the others. */
enum { EPERM = 1, ENOENT = 2, ESRCH = 3, ENOEXEC = 8, EAGAIN = 11, ENOMEM = 12 };
enum { EACCES = 13, EEXIST = 17, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, ENFILE = 23 };
enum { EMFILE = 24, EFBIG = 27, ENOSPC = 28, EROFS = 30 };
enum { O_RDONLY = 0, O_WRONLY = 1, O_TRUNC = 01000, O_CLOEXEC = 02000000, AT_FDCWD = -100 };
enum { SIGHUP = 1, SIGINT = 2, SIGQUIT = 3, SIGKILL = 9, SIGPIPE = 13, SIGTERM = 15 };
enum { PR_SET_PDEATHSIG = 1, PR_SET_NAME = 15 };
enum { POLLIN = 1, POLLOUT = 4, POLLERR = 8, POLLHUP = 16 };
enum { AT_PHDR = 3, AT_PHNUM = 5, AT_PAGESZ = 6, AT_PLATFORM = 15, AT_RANDOM = 25 };
enum { AT_SYSINFO_EHDR = 33 };
enum { CLOCK_REALTIME = 0, CLOCK_MONOTONIC = 1, CLOCK_PROCESS_CPUTIME_ID = 2 };
enum { STDIN, STDOUT, STDERR };
enum { PATH_MAX = 4096 };

#define MILLISECOND 1000000ULL /* every time is in nanoseconds */
#define SECOND 1000000000ULL

typedef struct {
    int fd;
    short events, happened;
} Watched; /* struct pollfd */

typedef struct {
    u64 size, modified; /* the second only tells one time from another */
} Stamp;

typedef struct {
    bool is_regular;
    u64 inode, changed;
    Stamp stamp;
} FileStatus;

extern char **environment;

int main(char **arguments);
_Noreturn void exit_with(int status);
unsigned long auxiliary_value(unsigned long tag);

void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
int memcmp(const void *one, const void *other, size_t size);

/* An ARMv5 cannot divide, and no 32-bit processor can at this width. */
u64 divide(u64 dividend, u64 divisor);

/* By the u64 that lies `key_at` bytes into each item, which has at most 64. */
void sort(void *items, size_t count, size_t size, size_t key_at);

/* Zeroed pages that cost nothing until they are touched, or NULL. They are never freed. */
void *allocate(u64 size);

int open_file(const char *path, int flags);
void close_file(int fd);
int file_status(int fd, FileStatus *status);
int rename_file(int folder, const char *from, const char *to);
void set_nonblocking(int fd);
int seek(int fd, u64 offset);

/* These two are short only at the end of the file, or at an error after the first byte. */
long read_all(int fd, void *buffer, size_t size);
long read_at(int fd, u64 offset, void *buffer, size_t size);
int write_all(int fd, const void *data, size_t size);

u64 clock_time(int clock);
u64 now(void);
void wait_for(Watched *watched, int count, u64 timeout);
int fork_process(void);
