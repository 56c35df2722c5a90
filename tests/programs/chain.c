/* Plain calls, the innermost into the C library, under a frame that holds decoys. */
#include <stdlib.h>

#include "common.h"

static unsigned seed;

APART void *own_return_address(void) { return __builtin_return_address(0); }

APART int leaf(int n) { return n * 3 + 1; }

APART int inner(int n) { return leaf(n) + rand_r(&seed) + n; }

APART int middle(int n)
{
    void *decoys[] = {own_return_address(), (void *)inner, own_return_address()};
    ESCAPE(decoys);
    return inner(n) + n;
}

APART int outer(int n) { return middle(n) + n; }

int main(void)
{
    sink = outer(opaque(1));
    return 0;
}
