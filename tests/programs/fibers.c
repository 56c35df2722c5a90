/* Runs a fiber to its end, on a stack that lies in the frame of its maker, among return addresses. */
#include <ucontext.h>

#include "common.h"

static ucontext_t home, fiber;

APART void leaf(void) { sink++; }
APART void yields(void) { leaf(); swapcontext(&fiber, &home); sink++; }
APART void fiber_main(void) { yields(); leaf(); sink++; }
APART void resumes(void) { swapcontext(&home, &fiber); sink++; }
APART void first(void) { ESCAPE(0); }
APART void last(void) { ESCAPE(0); }

APART void maker(void)
{
    void *stack[1024];
    for (int n = 0; n < 1024; n++)
        stack[n] = __builtin_return_address(0);
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack;
    fiber.uc_stack.ss_size = sizeof stack - 256;
    fiber.uc_link = &home;
    makecontext(&fiber, fiber_main, 0);
    first();
    resumes();
    resumes();
    last();
    sink++;
}

int main(void)
{
    maker();
    return opaque(0);
}
