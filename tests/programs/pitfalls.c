/* Shapes of code that have misled unwinders. Each runs under a function that main calls. */
#include <alloca.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define KIND(name, work) APART void name(void) { sink = (work); }

APART int leaf(int n) { return n * 3 + 1; }

/* Between its calls, the link register points into this function itself. */
APART int between_calls(int n)
{
    int first = opaque(opaque(leaf(n)) * 5);
    return opaque(leaf(first)) + first;
}

KIND(link_register, between_calls(opaque(1)))

APART int two_epilogues(int n)
{
    int a = leaf(n), b = leaf(a);
    if (__builtin_expect(n, 1))
        return a + b;
    return leaf(opaque(leaf(b)) * a + b);
}

KIND(epilogues, two_epilogues(1) + two_epilogues(0))

APART int under_aligned(int n) { return n + 2; }

APART int aligned_and_growing(int n)
{
    _Alignas(64) int fixed[4];
    char *bytes = alloca(n);
    ESCAPE(fixed);
    ESCAPE(bytes);
    return under_aligned(n) + 1;
}

KIND(expressions, aligned_and_growing(opaque(24)))

/* On ARM it drops its frame, then the arguments that it pushed, and only then returns. */
APART int variadic(int n, ...)
{
    va_list more;
    va_start(more, n);
    ESCAPE(&more);
    va_end(more);
    return leaf(n) + 1;
}

KIND(late_return, variadic(1, 2) + 1)

/* It is in another file, with a frame pointer and no table. */
int without_table(int (*callback)(int), int n);

KIND(mixed_methods, without_table(between_calls, 2) + 1)

#ifdef __arm__
#define WITH_DATA_IN_R11(name, mode, call)                 \
    APART __attribute__((target(mode))) int name(int n)    \
    {                                                      \
        volatile int cells[4] = {n, n, n, n};              \
        register int data __asm__("r11") = (int)&cells[2]; \
        __asm__ volatile("" : "+r"(data));                 \
        n = call;                                          \
        __asm__ volatile("" : "+r"(data));                 \
        return n + cells[0];                               \
    }
WITH_DATA_IN_R11(in_arm, "arm", leaf(n))
WITH_DATA_IN_R11(in_thumb, "thumb", in_arm(n))

/* What r11 points at looks like a frame record, but for the call before the address. */
KIND(data_in_r11, in_thumb((int)leaf))
#else
KIND(data_in_r11, 0)
#endif

#define INLINED static inline __attribute__((always_inline))

APART void endless(int n) { _exit(leaf(n) & 0); }

INLINED void never_reached(void) { sink = 7; }

APART NORETURN void doomed(int n)
{
    endless(n); /* the endless call */
    never_reached();
    abort();
}

INLINED void inlined_last(int n)
{
    doomed(n); /* the inlined call */
}

APART void ends_in_a_call(int n)
{
    char bytes[200];
    ESCAPE(bytes);
    inlined_last(n); /* the last call */
}

/* Its first instruction traps. The function before it ends within a frame of its own. */
#ifdef __i386__
__attribute__((regparm(1)))
#elif defined(__aarch64__)
__attribute__((target("branch-protection=none")))
#endif
APART int traps_at_once(volatile int *cell) { return *cell; }

static char page[1 << 16] __attribute__((aligned(1 << 16)));

APART void on_signal(int number) { sink = mprotect(page, sizeof page, PROT_READ); }

APART int trap(int flags)
{
    static struct sigaction action = {.sa_handler = on_signal};
    action.sa_flags = flags;
    sigaction(SIGSEGV, &action, NULL);
    mprotect(page, sizeof page, PROT_NONE);
    return traps_at_once((int *)page) + 1;
}

KIND(plain_signal, trap(0))
KIND(signal_with_info, trap(SA_SIGINFO))

int main(void)
{
    link_register();
    epilogues();
    expressions();
    late_return();
    mixed_methods();
    data_in_r11();
    plain_signal();
    signal_with_info();
    ends_in_a_call(sink);
}
