/* Calls into the C library, each bound lazily. */
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

APART int leaf(int n) { return n * 3 + 1; }

APART void lazy_binding(void) { sink = getpid() + getpid(); }

/* On i386, div takes the address of its result off the stack. */
APART void struct_returns(void)
{
    div_t first = div(opaque(17), 5);
    sink = leaf(first.rem);
    sink = div(first.quot, opaque(2)).rem + leaf(first.quot);
}

static jmp_buf recovery;

APART void give_up(int n) { longjmp(recovery, leaf(n)); }

APART void long_jumps(void)
{
    if (!setjmp(recovery))
        give_up(1);
    sink = leaf(2);
}

int main(void)
{
    lazy_binding();
    struct_returns();
    long_jumps();
    return 0;
}
