/* main calls bar, bar calls foo, and foo asks for a backtrace. Each call may become a jump. */
#include <unspool.h>

#ifdef NOINLINE
#define FUNCTION __attribute__((noinline))
#else
#define FUNCTION static inline __attribute__((always_inline))
#endif

FUNCTION int foo(int core)
{
    if (core)
        return unspool_write_core(1); /* core */
    return unspool_print_backtrace(1); /* print */
}

FUNCTION int bar(int core)
{
    return foo(core); /* bar */
}

int main(void)
{
    static volatile int turns = 2;
    int failed = 0;
    for (int core = 0; core < turns; core++)
        failed |= bar(core); /* main */
    return failed;
}
