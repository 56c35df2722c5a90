/* The crash handler over the earlier handler that the first argument names. Notes go to standard
 * output, backtraces to standard error, and cores to a descriptor open on crash.core. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <unspool.h>

#define FUNCTION __attribute__((noinline))
#define CHECK(truth) ((truth) ? (void)0 : (fputs(#truth, stderr), _exit(1)))
#define SAY(text) CHECK(write(1, text " ", sizeof text) == sizeof text)

static int *volatile first = (int *)0x24, *volatile last = (int *)0x48;
static volatile int zero;
static int core_fd;
static sigjmp_buf recovery;
static struct sigaction replaced;

FUNCTION void first_fault(void) { *first = 7; }
FUNCTION void last_fault(void) { *last = 7; }

static void install(void) { CHECK(unspool_install_crash_handler(core_fd, 2) == 0); }

/* With SIGUSR1 in its mask. */
static void handle(void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    sigaddset(&action.sa_mask, SIGUSR1);
    CHECK(sigaction(SIGSEGV, &action, &replaced) == 0);
}

static int is_blocked(int number)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

static void plain(int number) { _exit(number + 30); }

static void inspects(int number, siginfo_t *info, void *context)
{
    CHECK(number == SIGSEGV && info->si_code == SEGV_MAPERR && info->si_addr == first);
    CHECK(errno == EDOM && is_blocked(SIGHUP) && !is_blocked(SIGUSR2));
#ifndef __riscv /* where qemu 7.2 loses every handler's sa_mask */
    CHECK(is_blocked(SIGUSR1));
#endif
    if (is_blocked(SIGSEGV))
        SAY("deferred");
    CHECK(unspool_print_signal_backtrace(2, info, context) == 0);
    _exit(40);
}

#define HANDLER(name) \
    static void name(int number __attribute__((unused)), siginfo_t *info __attribute__((unused)), \
                     void *context __attribute__((unused)))

HANDLER(returns) { SAY("handler"); }
HANDLER(aborts) { abort(); }
HANDLER(raises) { raise(number); }
HANDLER(faults) { last_fault(); }

HANDLER(overflows)
{
    volatile char large[80 << 10];
    large[zero] = 0;
    _exit(large[zero]);
}

HANDLER(mends)
{
    if (info->si_addr != first)
        _exit(42);
    CHECK(mprotect(first, 1, PROT_READ | PROT_WRITE) == 0);
}

HANDLER(jumps)
{
    if (info->si_addr != first)
        _exit(42);
    siglongjmp(recovery, 1);
}

HANDLER(passes_down)
{
    SAY("handler");
    replaced.sa_sigaction(number, info, context);
}

HANDLER(steps_aside)
{
    SAY("handler");
    sigaction(number, &replaced, NULL);
}

HANDLER(lingers)
{
    usleep(50000);
    _exit(43);
}

static void *faulting_thread(void *unused)
{
    last_fault();
    return unused;
}

static void in_threads(int count)
{
    pthread_t thread;
    while (count--)
        CHECK(pthread_create(&thread, NULL, faulting_thread, NULL) == 0);
    pthread_join(thread, NULL);
}

int main(int count, char **arguments)
{
#define IS(name) !strcmp(arguments[count - 1], name)
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    sigprocmask(SIG_SETMASK, &hangup, NULL);
    core_fd = open("crash.core", O_WRONLY | O_CREAT | O_TRUNC, 0600);

    if (IS("plain"))
        signal(SIGSEGV, plain);
    if (IS("ignored"))
        signal(SIGSEGV, SIG_IGN);
    if (IS("inspects") || IS("nodefer"))
        handle(inspects, IS("nodefer") ? SA_NODEFER : 0);
    if (IS("resethand"))
        handle(returns, SA_RESETHAND);
    if (IS("raises"))
        handle(raises, SA_RESETHAND | SA_NODEFER);
    if (IS("raises_blocked"))
        handle(raises, SA_RESETHAND);
    if (IS("faults"))
        handle(faults, SA_RESETHAND | SA_NODEFER);
    if (IS("faults_again"))
        handle(faults, SA_NODEFER);
    if (IS("overflows"))
        handle(overflows, SA_NODEFER);
    if (IS("aborts") || IS("aborts_in_thread"))
        handle(aborts, 0);
    if (IS("mends") || IS("no_descriptors"))
        handle(mends, 0);
    if (IS("jumps") || IS("jumps_then_thread"))
        handle(jumps, 0);
    if (IS("lingers"))
        handle(lingers, 0);
    install();
    if (IS("passes_down") || IS("steps_aside"))
        handle(IS("passes_down") ? passes_down : steps_aside, 0);
    install();

    if (IS("lingers"))
        in_threads(3);
    if (IS("aborts_in_thread"))
        in_threads(1);
    if (IS("no_descriptors")) {
        struct rlimit few = {32, 64};
        CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
        while (dup(2) >= 0) {}
    }
    if (IS("mends") || IS("no_descriptors"))
        first = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = EDOM;
    if (IS("ignored"))
        raise(SIGSEGV);
    else if (!sigsetjmp(recovery, 1))
        first_fault();
    SAY("survived");
    CHECK(!is_blocked(SIGSEGV) && !is_blocked(SIGUSR1));
    for (int fd = 0; IS("no_descriptors") && fd < 32; fd++)
        CHECK(fcntl(fd, F_GETFD) >= 0 && dup(2) < 0);
    if (IS("jumps_then_thread"))
        in_threads(1);
    last_fault();
    return zero;
}
