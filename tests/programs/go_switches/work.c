#include <stdio.h>
#include <stdlib.h>

/* Needs so few registers that the frame pointer's is left alone. */
void plain_c(long count)
{
    for (volatile long n = 0; n < count; n++)
        ;
}

/* Keeps a number in the frame pointer's register, as does the C library under it. */
static inline __attribute__((always_inline)) long convert(long count)
{
    char text[64];
    long sum = 0;
    for (long n = 0; n < count; n++) {
        snprintf(text, sizeof text, "%f", count / (n + 1.0));
        sum += strtod(text, 0);
    }
    return sum;
}

long library_c(long count) { return convert(count); }

long shared_c(long count) { return -convert(count); }

long table_c(long count) { return 3 * convert(count); }

long job_c(long count) { return 5 * convert(count); }

long pointer_c(void *count) { return 2 * convert(*(long *)count); }

void calledBack(long count);

long calling_back_c(long count)
{
    calledBack(count);
    return count;
}
