/* Each kind of frame runs under a function of its own, which main calls. */
#include <alloca.h>
#include <stdlib.h>

#include "common.h"

#define KIND(name, work) APART void name(void) { sink = (work); }

APART int leaf(int n) { return n * 3 + 1; }

APART int framed_leaf(int n)
{
    volatile int cells[40];
    cells[n & 7] = n;
    return cells[n & 7];
}

APART int several_exits(int n)
{
    int a = leaf(n);
    if (n == 0)
        return a;
    int b = framed_leaf(a);
    if (n == 1)
        return leaf(a + b);
    return leaf(b) * a + b;
}

KIND(epilogues, several_exits(0) + several_exits(1) + several_exits(2))

APART int wrapped(int n)
{
    if (__builtin_expect(n == 0, 1))
        return 7;
    int first = leaf(n);
    return leaf(first) + first + n;
}

KIND(shrink_wrapping, wrapped(opaque(0)) + wrapped(opaque(1)))

/* At -Os, PowerPC and RISC-V leave so many registers to a helper. */
APART int crowded(int n)
{
    int a = leaf(n), b = leaf(a), c = leaf(b), d = leaf(c), e = leaf(d), f = leaf(e), g = leaf(f);
    int h = leaf(g), i = leaf(h);
    return opaque(leaf(i)) + (opaque(a) ^ opaque(b)) * opaque(c) + opaque(d) * opaque(e) +
           opaque(f) * opaque(g) + opaque(h) * opaque(i);
}

APART int less_crowded(int n)
{
    int a = leaf(n), b = leaf(a), c = leaf(b), d = leaf(c);
    return opaque(crowded(d)) + opaque(a) * opaque(b) + opaque(c) * opaque(d);
}

KIND(saved_registers, less_crowded(opaque(1)))

APART int grows(int n)
{
    char *bytes = n ? alloca(n * 8) : NULL;
    ESCAPE(bytes);
    for (int round = 1; round <= n; round++) {
        int cells[round];
        ESCAPE(cells);
        sink = leaf(round);
    }
    return leaf(n) + 1;
}

KIND(allocas, grows(opaque(0)) + grows(opaque(2)))

APART int aligned(int n)
{
    _Alignas(128) int cells[4];
    ESCAPE(cells);
    return leaf(n) + 1;
}

/* On x86, GCC reaches the arguments of such a function through a register of their own. */
APART int aligned_and_growing(int n, int b, int c, int d, int e, int f, int g, int h, int i)
{
    _Alignas(64) int fixed[4];
    int variable[n];
    ESCAPE(fixed);
    ESCAPE(variable);
    return aligned(b + c + d + e + f) + g + h + i;
}

KIND(realignment, aligned_and_growing(opaque(3), 1, 2, 3, 4, 5, 6, opaque(7), opaque(8)))

APART int large(int n)
{
    char bytes[40000];
    ESCAPE(bytes);
    return leaf(n) + 1;
}

KIND(stack_probes, large(opaque(1)))

APART int frameless_switch(int op, int n)
{
    switch (op) {
    case 0: return n + 11;
    case 1: return n * n;
    case 2: return leaf(n);
    case 3: return n ^ 0x55;
    case 4: return sink - n;
    case 5: return ~n;
    default: return 0;
    }
}

APART int framed_switch(int op)
{
    int base = frameless_switch(op, op + 2);
    switch (op) {
    case 0: base += leaf(op); break;
    case 1: base -= framed_leaf(op); break;
    case 2: return leaf(base);
    case 3: sink = base; break;
    case 4: return base + wrapped(0);
    case 5: base *= leaf(3); break;
    }
    return base + op;
}

APART void switches(void)
{
    for (int op = 0; op < opaque(7); op++)
        sink = framed_switch(op);
}

APART int threaded(const unsigned char *code)
{
    static const void *const labels[] = {&&stop, &&add, &&call, &&grow};
    int value = 1;
    goto *labels[*code++];
add:
    value += 7;
    goto *labels[*code++];
call:
    value = leaf(value);
    goto *labels[*code++];
grow:
    ESCAPE(alloca(value));
    goto *labels[*code++];
stop:
    return value;
}

/* On PowerPC, only the case that calls saves the link register. */
APART int threaded_in_fixed_frame(const unsigned char *code)
{
    static const void *const labels[] = {&&stop, &&add, &&call, &&twice};
    int value = 1;
    goto *labels[*code++];
add:
    value += 7;
    goto *labels[*code++];
call:
    value = leaf(value);
    goto *labels[*code++];
twice:
    value *= 2;
    goto *labels[*code++];
stop:
    return value;
}

static const unsigned char steps[] = {1, 2, 3, 2, 1, 0};

KIND(computed_goto, threaded(steps + opaque(0)) + threaded_in_fixed_frame(steps + opaque(0)))

APART COLD int rare(int n) { return sink = leaf(n); }

APART int split(int n)
{
    int total = leaf(n);
    if (n == 1)
        total += rare(total) ^ rare(n);
    if (n == 2)
        return rare(total) + 1;
    return leaf(total) + total;
}

KIND(cold_parts, split(opaque(0)) + split(opaque(1)) + split(opaque(2)))

APART int constants(int n)
{
    volatile double x = 1234.5678;
    ESCAPE(&x);
    if (leaf(n) == 0x12345678)
        abort();
    return leaf(n ^ 0x4770b5f0) + (int)0xe92d4ff0;
}

KIND(literal_pools, constants(opaque(1)))

/* Only a pointer leads to the function after the call that does not return. */
static void (*volatile fatal)(int) = exit;

APART int ends_in_a_call(int n)
{
    int value = leaf(n);
    if (__builtin_expect(value > 100, 0)) {
        fatal(value);
        __builtin_unreachable();
    }
    return value + n;
}

APART int neighbour(int n) { return leaf(n) + n; }

static int (*volatile next)(int) = neighbour;

KIND(noreturn_calls, ends_in_a_call(opaque(1)) + next(2))

/* It runs last, and ends the program. */
APART NORETURN void leave(int n)
{
    sink = leaf(n);
    _Exit(0);
}

APART void never_returning(void) { leave(leaf(sink)); }

int main(void)
{
    epilogues();
    shrink_wrapping();
    saved_registers();
    allocas();
    realignment();
    stack_probes();
    switches();
    computed_goto();
    cold_parts();
    literal_pools();
    noreturn_calls();
    never_returning();
}
