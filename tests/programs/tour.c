/* A short run through a leaf, a frame of varying size, a lazily bound call and a signal handler. */
#include <signal.h>
#include <stdlib.h>

#include "common.h"

APART int leaf(int n) { return sink = n * 3; }

APART int compare(const void *a, const void *b) { return leaf(*(const int *)a) - *(const int *)b; }

APART void on_signal(int number) { sink = leaf(number) + 1; }

APART int interrupted(int number)
{
    char scratch[number * 4];
    ESCAPE(scratch);
    return raise(number) + sink;
}

APART int recurse(int depth) { return depth ? opaque(recurse(depth - 1)) + 1 : interrupted(SIGUSR1); }

int main(void)
{
    static struct sigaction action = {.sa_handler = on_signal};
    int numbers[] = {3, 1};
    sigaction(SIGUSR1, &action, NULL);
    qsort(numbers, 2, sizeof *numbers, compare);
    sink = recurse(opaque(2));
    return 0;
}
