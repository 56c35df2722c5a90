/* Calls in every way that the machine has, then prints "caller callee count" for each arc.
   The functions called after_... show in which frame a jump out of others has landed. */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "counted.h"

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#endif

FUNCTION int leaf(int from, int n)
{
    ENTER(leaf);
    return n + 1;
}

FUNCTION int other_leaf(int from, int n)
{
    ENTER(other_leaf);
    return n + 2;
}

int (*volatile pointers[])(int, int) = {leaf, other_leaf};

/* A conditional return, on ARM and PowerPC. */
FUNCTION int early_out(int from, int n)
{
    ENTER(early_out);
    if (n & 1)
        return n;
    sink = n;
    return leaf(me, n) + 1;
}

FUNCTION void conditional_calls(int from, int n)
{
    ENTER(conditional_calls);
#if defined(__powerpc__) && !defined(__powerpc64__)
    __asm__ volatile("bcl 20,31,1f\n.long 0\n1: andi. 0,%0,1\nli 3,%1\nbeql leaf@local"
                     : : "r"(n), "i"(me)
                     : "r0", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr",
                       "ctr", "cr0", "cr7", "memory");
#elif defined(__arm__)
    __asm__ volatile("mov r0, %1\ntst %0, #1\nit eq\nblxeq %2"
                     : : "r"(n), "i"(me), "r"(pointers[0])
                     : "r0", "r1", "r2", "r3", "ip", "lr", "cc", "memory");
#ifndef __thumb__
    __asm__ volatile("mov r0, %0\nmov lr, pc\nbx %1"
                     : : "i"(me), "r"(pointers[1])
                     : "r0", "r1", "r2", "r3", "ip", "lr", "cc", "memory");
#endif
#endif
    sink = leaf(me, n);
}

FUNCTION int choose(int from, int n)
{
    ENTER(choose);
    switch (n % 8) {
    case 0: return leaf(me, n) * 3;
    case 1: return other_leaf(me, n) + 5;
    case 2: sink = 4; return 9;
    case 3: return leaf(me, sink) - n;
    case 4: sink += n; return 1;
    case 5: return leaf(me, n);
    case 6: sink ^= 3; return n;
    }
    return 0;
}

/* The switch jumps to the return address of the frame that it runs in. */
FUNCTION int descend(int from, int n)
{
    ENTER(descend);
    switch (n) {
    case 0: sink = 1; /* fall through */
    case 1: sink = 2; /* fall through */
    case 2: descend(me, 3); /* fall through */
    case 3: sink = 3; /* fall through */
    case 4: sink = 4; /* fall through */
    case 5: sink = 5; /* fall through */
    case 6: leaf(me, n);
    }
    return sink;
}

FUNCTION int through_pointer(int from, int n)
{
    ENTER(through_pointer);
    return pointers[n & 1](me, n) + 1;
}

FUNCTION int tail_by_pointer(int from, int n)
{
    ENTER(tail_by_pointer);
    return pointers[n & 1](me, n);
}

FUNCTION int only_jumped_to(int from, int n)
{
    ENTER(only_jumped_to);
    return tail_by_pointer(me, leaf(me, n));
}

FUNCTION int tail(int from, int n)
{
    ENTER(tail);
    return only_jumped_to(me, n + 1);
}

int pong(int from, int n);

FUNCTION int ping(int from, int n)
{
    ENTER(ping);
    return n ? pong(me, n - 1) : 0;
}

FUNCTION int pong(int from, int n)
{
    ENTER(pong);
    return n ? ping(me, n - 1) : 1;
}

FUNCTION int fibonacci(int from, int n)
{
    ENTER(fibonacci);
    return sink = n < 2 ? n : fibonacci(me, n - 1) + fibonacci(me, n - 2);
}

int odd(int from, int n);

FUNCTION int even(int from, int n)
{
    ENTER(even);
    return sink = n ? odd(me, n - 1) : leaf(me, n);
}

FUNCTION int odd(int from, int n)
{
    ENTER(odd);
    return sink = n ? even(me, n - 1) : 0;
}

#if defined(__thumb__)
__attribute__((target("arm")))
#elif defined(__arm__)
__attribute__((target("thumb")))
#elif defined(__mips16)
__attribute__((nomips16))
#endif
FUNCTION int other_mode(int from, int n)
{
    ENTER(other_mode);
    return other_leaf(me, leaf(me, n) + pointers[0](me, n));
}

FUNCTION __attribute__((cold)) void rarely(int from) { ENTER(rarely); }

/* The compiler moves the rare call to a part of its own. */
FUNCTION int unlucky(int from, int n)
{
    ENTER(unlucky);
    if (n == 3)
        rarely(me);
    return leaf(me, n) + n;
}

FUNCTION int compare(const void *a, const void *b)
{
    int from = outside_;
    ENTER(compare);
    return leaf(me, *(const int *)a) - *(const int *)b;
}

static jmp_buf places[3];

FUNCTION void after_longjmp(int from) { ENTER(after_longjmp); }

FUNCTION void leaper(int from)
{
    ENTER(leaper);
    longjmp(places[0], 1);
}

int jumper(int from, int depth);

FUNCTION int between(int from, int depth)
{
    ENTER(between);
    if (!depth)
        leaper(me);
    return sink = jumper(me, depth - 1);
}

/* Only its outermost frame calls setjmp. */
FUNCTION int jumper(int from, int depth)
{
    ENTER(jumper);
    if (from != between_ && setjmp(places[0])) {
        after_longjmp(me);
        return sink;
    }
    return sink = between(me, depth);
}

FUNCTION void on_signal(int number)
{
    int from = outside_;
    ENTER(on_signal);
    leaf(me, number);
}

#ifdef __linux__
static sigjmp_buf escape;

FUNCTION void after_escape(int from) { ENTER(after_escape); }

FUNCTION void on_escape(int number, siginfo_t *information, void *context)
{
    int from = outside_;
    ENTER(on_escape);
    if (sink)
        siglongjmp(escape, 1);
}
#endif

FUNCTION void signals(int from)
{
    ENTER(signals);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    raise(SIGUSR1);
    raise(SIGUSR1);
#ifdef __linux__
    sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = on_escape, .sa_flags = SA_SIGINFO}, NULL);
    sink = 0;
    raise(SIGUSR2);
    if (!sigsetjmp(escape, 1)) {
        sink = 1;
        raise(SIGUSR2);
    }
    after_escape(me);
#endif
    sink = leaf(me, 0);
}

FUNCTION void workout(int from, int n)
{
    ENTER(workout);
    early_out(me, n);
    conditional_calls(me, n);
    choose(me, n);
    descend(me, n % 7);
    through_pointer(me, n);
    tail(me, n);
    ping(me, 9);
    fibonacci(me, 5);
    even(me, 6);
    other_mode(me, n);
    unlucky(me, n);
    library_tail(me);
    sink = in_library(me, leaf);
}

#ifdef __linux__
static volatile int ticks;

/* It comes after any kind of branch. */
FUNCTION void on_tick(int number)
{
    int from = anywhere_;
    ENTER(on_tick);
    ticks++;
    other_leaf(me, number);
}

FUNCTION void *worker(void *unused)
{
    int from = outside_;
    ENTER(worker);
    for (int n = 0; n < 8; n++)
        workout(me, n);
    return NULL;
}

FUNCTION void in_child(int from)
{
    ENTER(in_child);
    workout(me, 1);
    _exit(0);
}

FUNCTION void forker(int from)
{
    ENTER(forker);
    if (!fork())
        in_child(me);
    wait(NULL);
    sink = leaf(me, 0);
}

FUNCTION void loader(int from)
{
    ENTER(loader);
#ifndef STATIC
    for (int n = 0; n < 2; n++) {
        void *module = dlopen("libmodule.so", RTLD_LAZY);
        ((int (*)(int))dlsym(module, "in_module"))(me);
        dlclose(module);
    }
#endif
}
#else
ssize_t write(int file, const void *text, size_t size)
{
    register long a0 __asm__("a0") = file, a1 __asm__("a1") = (long)text, a2 __asm__("a2") = size;
    __asm__ volatile("li a7, 64\necall" : "+r"(a0) : "r"(a1), "r"(a2) : "a7", "memory");
    return a0;
}
#endif

#define AS_TEXT(name) #name " ",

static void print_counts(void)
{
    static const char *const names[] = {FUNCTIONS(AS_TEXT)};
    for (int from = 0; from < COUNT; from++)
        for (int to = 0; to < COUNT; to++) {
            char line[64] = "", digits[12] = "0000000000\n";
            for (unsigned count = counts[from][to], n = 10; count; count /= 10)
                digits[--n] += count % 10;
            if (counts[from][to])
                sink = write(1, line, strlen(strcat(strcat(strcat(line, names[from]), names[to]), digits)));
        }
}

int main(void)
{
#ifdef __linux__
    counts = mmap(NULL, COUNT * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
#else
    static unsigned table[COUNT][COUNT];
    counts = table;
#endif
    int from = outside_, numbers[] = {5, 3, 9, 1, 7, 2, 8};
    ENTER(main);
    for (int n = 0; n < 8; n++)
        workout(me, n);
    qsort(numbers, 7, sizeof *numbers, compare);
    jumper(me, 0);
    jumper(me, 3);
    signals(me);
#ifdef __linux__
    catcher(me, 0);
    catcher(me, 3);
    loader(me);
    forker(me);
    for (int round = 0; round < 2; round++) {
        pthread_t threads[2];
        for (int n = 0; n < 2; n++)
            pthread_create(&threads[n], NULL, worker, NULL);
        for (int n = 0; n < 2; n++)
            pthread_join(threads[n], NULL);
    }
    signal(SIGALRM, on_tick);
    for (int n = 0; n < 40; n++) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50 + 7 * n}}, NULL);
        for (int round = 0; ticks <= n && round < 100; round++)
            workout(me, n + round);
    }
    signal(SIGALRM, SIG_IGN);
#endif
    print_counts();
    return 0;
}
