/* The instructions that C cannot say. constants.h has every other fact about the architecture. */
#pragma once

/* Gives the result, or minus an errno. */
long system_call(long number, long a, long b, long c, long d, long e, long f);

/* Orders our reads and writes of a ring with the kernel's on other CPUs. */
void memory_barrier(void);

/* The entry point calls this with the stack that the kernel has laid out. */
_Noreturn void start(long *stack);
