/* A second unit for work.c, so that LTO and dwz have something to share. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline double step4(double value) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return pow(value, 0.3) + sin(value) + fmod(value, 3 + now.tv_nsec) + expl(1 / (1 + value));
}

double step3(const char *text) {
    char *copy = strdup(text), page[2048];
    memset(page, *text, sizeof page);
    memmove(page + 1, page, 1000 + *text);
    double value = step4(strtod(copy, 0)) + !memchr(page, 0, sizeof page);
    free(copy);
    return value;
}
