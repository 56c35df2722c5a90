/* Destroys the return address of `victim`, and nothing beyond the frame of `lost`, its caller. */
#include "common.h"

#ifndef FILLING
#define FILLING (~0UL / 255 * 'B')
#endif

APART int last(int n) { return sink = n + 1; }

/* It has returned by the time of the crash, but a link register can still point into it. */
APART int bystander(int n) { return opaque(last(n)) + 2; }

static volatile unsigned long wanted;

/* Every copy of it, from this frame to that of `lost`. */
APART void overwrite(void)
{
    unsigned long here, *word = &here;
    __asm__("" : "+r"(word));
    for (int n = 0; n < 48; n++)
        if (word[n] == wanted)
            word[n] = FILLING;
}

APART int victim(int n)
{
    wanted = (unsigned long)__builtin_return_address(0);
    overwrite();
    n = bystander(n);
#ifndef RETURNS
    sink = *(volatile int *)(long)opaque(0);
#endif
    return n;
}

APART int lost(int n)
{
    volatile int room[24]; /* which `warm_up` has left full of return addresses */
    room[0] = n;
    return opaque(victim(n)) + room[0];
}

APART int warm_up(int n) { return n ? opaque(warm_up(n - 1)) + 1 : bystander(n); }

APART int upper(int n) { return opaque(warm_up(n)) + opaque(lost(n)); }

int main(void) { return opaque(upper(opaque(3))) + 1; }
