/* Dies with no handler, so that the kernel logs it. The argument says how. */
#include <stdint.h>
#include <string.h>

#define KEEP __attribute__((noinline))

int *volatile nowhere = (int *)0x18;
void (*volatile no_function)(void);
volatile int zero, done;

KEEP void store(int *place) { *place = 1; }
KEEP void trap(void) { __builtin_trap(); }
KEEP int divide(int by) { return 100 / by; }
KEEP void store_after_a_call(void) { done = divide(1 + zero); *nowhere = 2; }

KEEP void act(const char *how)
{
    if (!strcmp(how, "store")) store(nowhere);
    if (!strcmp(how, "late")) store_after_a_call();
    if (!strcmp(how, "trap")) trap();
    if (!strcmp(how, "divide")) done = divide(zero);
    if (!strcmp(how, "wild")) store((int *)(UINTPTR_MAX / 3 * 2 & ~(uintptr_t)7));
    if (!strcmp(how, "libc")) done = strlen((char *)nowhere);
    if (!strcmp(how, "call")) no_function();
    done = 1;
}

int main(int count, char **words)
{
    act(words[count - 1]);
    return done;
}
