/* Installs the crash handler, and then crashes by a bad store or, with OVERFLOW, by recursion. */
#include <unspool.h>

#define FUNCTION __attribute__((noinline))

static volatile int zero;
static int *volatile bad = (int *)0x24;

FUNCTION int foo(void)
{
#ifdef OVERFLOW
    volatile char bytes[200];
    bytes[zero] = 0;
    return zero ? 0 : foo() + bytes[zero];
#else
    return *bad = zero;
#endif
}

FUNCTION int bar(void) { return foo() + zero; }

int main(void)
{
    return unspool_install_crash_handler(1, 2) || bad == NULL ? 1 : bar() + zero;
}
