/* Chains of tail calls. Each ends in a function of its own. */
#include <stdlib.h>

#include "common.h"

APART int leaf(int n) { return n * 3 + 1; }

APART int f(int n) { return leaf(n) + 1; }
APART int foo(int n) { return f(leaf(n) + n); }
APART int bar(int n) { return foo(n + 5); }

APART int joined(int n) { return leaf(n) + 2; }
APART int left(int n) { return joined(n + 1); }
APART int right(int n) { return joined(n * 5); }
APART int forks(int n) { return n & 1 ? left(n) : right(n + 3); }

APART int after_cycle(int n) { return leaf(n) + 3; }
APART int pong(int n);
APART int ping(int n) { return n ? pong(n - 1) : after_cycle(n); }
APART int pong(int n) { return ping(sink = n); }

APART COLD int rare(int n) { return sink = n; }

APART int split(int n)
{
    if (n == 1)
        return rare(n) + rare(n + 1);
    return n;
}

APART int imports(int n) { return rand_r((unsigned *)&sink + n); }

int main(void)
{
    sink = bar(opaque(1));
    sink = forks(opaque(0)) + forks(opaque(1));
    sink = ping(opaque(2));
    sink = split(opaque(1));
    sink = imports(opaque(0));
    return 0;
}
