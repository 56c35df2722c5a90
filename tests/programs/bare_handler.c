/* An earlier handler that mends the first of two faults, with no help from a C library. */
#include <unspool.h>

#define FUNCTION __attribute__((noinline))

static int page[1024] __attribute__((aligned(4096)));
static int *volatile bad = (int *)0x48;
static volatile int zero;

static void mends(int number, void *siginfo, void *ucontext)
{
    if (((struct usp_siginfo *)siginfo)->address == (usp_word)page && ucontext)
        usp_trap(USP_MPROTECT, (long)page, sizeof page, USP_PROT_READ_WRITE, 0);
    else
        usp_handle(number, NULL);
}

FUNCTION int first_fault(void) { return *(volatile int *)page = zero; }
FUNCTION int last_fault(void) { return *bad = zero; }

int main(void)
{
    usp_handle(11, mends);
    usp_trap(USP_MPROTECT, (long)page, sizeof page, 0, 0);
    if (unspool_install_crash_handler((int)usp_open("crash.core", USP_O_REPLACE), 2))
        return 1;
    first_fault();
    return last_fault() + zero;
}
