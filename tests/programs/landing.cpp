// An exception that lands in a cleanup and then in a handler.
#include "common.h"

APART int leaf(int n) { return sink = n * 3 + 1; }

struct Guard {
    int n;
    ~Guard() { leaf(n); }
};

extern "C" APART int cleans_up(int n)
{
    Guard guard{leaf(n)};
    if (n)
        throw n;
    return leaf(n);
}

int main()
{
    try {
        sink = cleans_up(opaque(1));
    } catch (int n) {
        sink = leaf(n);
    }
    return 0;
}
