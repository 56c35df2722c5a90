/* Prints a backtrace in each of glibc's ways and as bare addresses, and then its mappings. */
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void report(int signal)
{
    void *addresses[32];
    int count = backtrace(addresses, 32), c;
    char **lines = backtrace_symbols(addresses, count);
    FILE *maps = fopen("/proc/self/maps", "r");
    backtrace_symbols_fd(addresses, count, 1);
    puts("==");
    for (int n = 0; n < count; n++)
        printf("app[7]: #%d %s\n", n, lines[n]);
    puts("==");
    for (int n = 0; n < count; n++)
        printf("frame at %p\n", addresses[n]);
    puts("==");
    while ((c = getc(maps)) != EOF)
        putchar(c);
    exit(signal == SIGSEGV || !signal ? 0 : 1);
}

int *volatile bad;
void (*volatile act)(int) = report;

static inline __attribute__((always_inline)) int inlined(int crash)
{
    if (crash)
        return *bad; /* fault */
    act(0);
    return 1;
}

__attribute__((noinline)) int foo(int crash) { return inlined(crash); }
__attribute__((noinline)) int bar(int crash) { return foo(crash); }

int main(int count, char **arguments)
{
    signal(SIGSEGV, report);
    return bar(count > 1) + !arguments;
}
