/* Functions that end with a call and then padding. Their lengths differ by one instruction. */
#include <stdlib.h>

#include "common.h"

#define PADDED APART NORETURN __attribute__((aligned(256)))

PADDED void leave(int n) { _Exit(n); }

PADDED void shorter(int n) { leave(n); }

PADDED void longer(int n)
{
    __asm__ volatile("nop");
    shorter(n);
}

PADDED void first(int n) { longer(n); }

__attribute__((aligned(256))) void after_them(void) {}

int main(void) { first(0); }
