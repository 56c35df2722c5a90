/* The header in the circumstances that the first argument names. Cores go to standard output. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <unspool.h>

#define FUNCTION __attribute__((noinline))
#define CHECK(truth) ((truth) ? (void)0 : (fputs(#truth, stderr), exit(1)))

static volatile int zero;
static char other_stack[1 << 16];

FUNCTION void on_signal(int number) { CHECK(unspool_write_core(1) == 0 && number); }

FUNCTION void in_handler(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    CHECK(unspool_use_alternate_stack(other_stack, sizeof other_stack) == 0);
    sigaction(SIGUSR1, &action, NULL);
    CHECK(raise(SIGUSR1) == 0);
}

FUNCTION int recurse(void)
{
    volatile char bytes[200];
    bytes[zero] = 0;
    return zero ? 0 : recurse() + bytes[zero];
}

FUNCTION void *overflowing_thread(void *unused)
{
    CHECK(unspool_use_alternate_stack(other_stack, sizeof other_stack) == 0);
    CHECK(recurse());
    return unused;
}

FUNCTION void *printing_thread(void *unused)
{
    for (int n = 0; n < 5; n++)
        CHECK(unspool_print_backtrace(1) == 0);
    return unused;
}

FUNCTION void in_threads(void *(*run)(void *), int count)
{
    pthread_t threads[4];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    for (int n = 0; n < count; n++)
        CHECK(pthread_create(&threads[n], &small, run, NULL) == 0);
    for (int n = 0; n < count; n++)
        pthread_join(threads[n], NULL);
}

/* Maps a file as code and then cuts it short, so that to read the mapping raises SIGBUS. */
FUNCTION void with_unreadable_code(void)
{
    int fd = open("shrinking", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(fd, 8192) == 0);
    CHECK(mmap(NULL, 8192, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0) != MAP_FAILED);
    CHECK(ftruncate(fd, 0) == 0);
    CHECK(unspool_write_core(1) == 0);
}

FUNCTION void with_no_descriptors(void)
{
    struct rlimit few = {32, 32};
    CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
    while (dup(2) >= 0) {}
    CHECK(unspool_write_core(1) == -EMFILE);
    abort();
}

FUNCTION void with_errors(void)
{
    void *addresses[2] = {NULL, NULL};
    errno = EDOM;
    for (int closed = 3; closed < 8; closed++)
        CHECK(unspool_write_core(closed) == -EBADF && errno == EDOM);
    CHECK(unspool_print_backtrace(open("/dev/full", O_WRONLY)) == -ENOSPC);
    CHECK(unspool_backtrace(addresses, 0) == 0 && !addresses[0]);
    CHECK(unspool_backtrace(addresses, 1) == 1 && addresses[0] && !addresses[1]);
    fcntl(1, F_SETPIPE_SZ, 4096);
    fcntl(1, F_SETFL, O_NONBLOCK);
    CHECK(unspool_write_core(1) == 0);
}

int main(int count, char **arguments)
{
    const char *which = arguments[count - 1];
    CHECK(unspool_install_crash_handler_at("crash.core", 2) == 0);
    if (!strcmp(which, "in_handler"))
        in_handler();
    if (!strcmp(which, "overflowing_thread"))
        in_threads(overflowing_thread, 1);
    if (!strcmp(which, "printing_thread"))
        in_threads(printing_thread, 4);
    if (!strcmp(which, "with_unreadable_code"))
        with_unreadable_code();
    if (!strcmp(which, "with_no_descriptors"))
        with_no_descriptors();
    if (!strcmp(which, "with_errors"))
        with_errors();
    return zero;
}
