/* To be recorded by perf. With -DLIBRARY it is the library that it calls; -DSPIN=NAME renames.
 *
 *   busy              touches pages, then is busy for a moment in a mutual recursion
 *   busy serve CHILD  runs `CHILD serve`, and is busy until it is killed
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

void through_library(void (*callback)(int), int n);

#ifdef LIBRARY
void through_library(void (*callback)(int), int n) { callback(n); sink++; }
#else

#ifndef SPIN
#define SPIN spin
#endif

APART void SPIN(void)
{
    for (clock_t end = clock() + CLOCKS_PER_SEC / 25; clock() < end;)
        for (int n = 0; n < 100000; n++)
            sink++;
}

APART void touch(void)
{
    volatile char *bytes = mmap(0, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < 1 << 20; at += 4096)
        bytes[at] = 1;
}

void odd(int);
APART void even(int n) { n ? odd(n - 1) : SPIN(); sink++; }
APART void odd(int n) { even(n - 1); sink++; }

int main(int count, char **words)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (count > 2 && !fork())
        execl(words[2], words[2], "serve", NULL);
    if (count == 2)
        sink = write(1, "ready\n", 6);
    touch();
    do
        through_library(even, 4);
    while (count > 1);
    return 0;
}
#endif
