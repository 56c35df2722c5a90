/* Eight frames of different shapes. The innermost writes a core to standard output and prints
 * a backtrace to standard error. Each uses its callee's result, so that none is a tail call. */
#include <stdlib.h>
#include <unspool.h>

#define FRAME __attribute__((noinline))

static volatile int zero;

FRAME int capture(void)
{
    int error = unspool_write_core(1);
    return error ? error : unspool_print_backtrace(2);
}

FRAME int variable_frame(int size)
{
    volatile char bytes[size];
    bytes[0] = 0;
    return capture() + bytes[0];
}

FRAME int large_frame(void)
{
    volatile char bytes[1200];
    bytes[zero] = 0;
    return variable_frame(24 + zero) + bytes[zero];
}

FRAME int compare(const void *key, const void *element)
{
    return large_frame() + (key != element);
}

FRAME int search(void)
{
    /* Through a pointer, or the C library's header would supply an inline copy. */
    __typeof__(bsearch) *volatile in_libc = bsearch;
    int key = 0;
    return in_libc(&key, &key, 1, sizeof key, compare) == NULL;
}

FRAME int saved_registers(void)
{
    int a = zero, b = zero, c = zero, d = zero;
    int result = search();
    return (((result + a) ^ b) + c) ^ d;
}

int main(void)
{
    return saved_registers() + zero;
}
