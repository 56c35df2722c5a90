/* A program for a fleet to run: service CORE BUG crashes in one of six ways, and writes a core.
 * RELEASE makes builds differ. */
#include <assert.h>
#include <stdlib.h>
#include <unspool.h>

#define APART __attribute__((noipa))

volatile int sink = RELEASE;
int *volatile nowhere;
void (*volatile handler)(void);

APART void store_reading(void) { *nowhere = RELEASE; }
APART void check_balance(void) { assert(sink < 0); }
APART void give_up(void)
{
    if (sink)
        abort();
}
APART void dispatch(void)
{
    handler();
    sink++;
}
APART void free_twice(void)
{
    char *volatile block = malloc(40);
    free(block);
    free(block);
    sink++;
}
APART int by_weight(const void *left, const void *right) { return *nowhere + (left < right); }
APART void sort_readings(void)
{
    int readings[8] = {sink};
    qsort(readings, 8, sizeof *readings, by_weight);
    sink = readings[0];
}

void (*const bugs[])(void) = {store_reading, check_balance, give_up,
                              dispatch,      free_twice,    sort_readings};

APART void handle(int bug)
{
    bugs[bug]();
    sink++;
}

APART void serve(int bug)
{
    handle(bug);
    sink++;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    unspool_install_crash_handler_at(arguments[1], -1);
    serve(atoi(arguments[2]));
    return 0;
}
