/* Does what its first argument names. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

volatile int sink;

FUNCTION void step(void) { sink++; }

FUNCTION void steps(int count)
{
    while (count--)
        step();
}

FUNCTION void begin(void) { steps(1); }

FUNCTION void end(void) { steps(1000); }

FUNCTION void crash(int *nowhere) { *nowhere = 1; }

FUNCTION void fall(int depth)
{
    depth ? fall(depth - 1) : crash(NULL);
    sink++;
}

FUNCTION void idle(void)
{
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}

/* As many call paths as calls, if recursion were not folded. */
FUNCTION int branch(int n) { return sink = n < 2 ? n : branch(n - 1) + branch(n - 2); }

void tock(int n);
FUNCTION void tick(int n) { n ? tock(n - 1) : step(); }
FUNCTION void tock(int n) { n ? tick(n - 1) : step(); }

static jmp_buf places[3];

void guard(int depth);
FUNCTION void relay(int depth)
{
    depth < 3 ? guard(depth) : longjmp(places[0], 1);
    sink++;
}

FUNCTION void guard(int depth)
{
    if (!setjmp(places[depth]))
        relay(depth + 1);
    step();
}

int main(int count, char **arguments)
{
    const char *task = arguments[1];
    if (!strcmp(task, "echo")) {
        for (int n = 0; n < count; n++)
            puts(arguments[n]);
        printf("%s %s %c", getenv("GREETING"), getenv("LD_GREETING"), getchar());
        fprintf(stderr, "first free descriptor %d\n", open("/dev/null", O_RDONLY));
        return 42;
    }
    steps(10);
    if (!strcmp(task, "phases"))
        for (int n = 0; n < 2; n++) {
            begin();
            steps(100);
            end();
        }
    if (!strcmp(task, "steps"))
        steps(atoi(arguments[2]));
    if (!strcmp(task, "crash"))
        fall(2);
    if (!strcmp(task, "idle"))
        idle();
    if (!strcmp(task, "recur"))
        tick(10 * branch(atoi(arguments[2])));
    if (!strcmp(task, "guard"))
        guard(0);
    return 0;
}
