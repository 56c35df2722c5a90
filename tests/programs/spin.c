/* Spends a tenth of a second in hot, under warm and main. */
#include <time.h>

static volatile int count;

__attribute__((noinline)) void hot(void)
{
    for (int i = 0; i < 100000; i++)
        count++;
}

__attribute__((noinline)) void warm(void)
{
    hot();
    count++;
}

int main(void)
{
    while (clock() < CLOCKS_PER_SEC / 10)
        warm();
    return 0;
}
