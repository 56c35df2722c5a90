/* Two threads in the C library's sorting, formatting, parsing, allocation and mathematics. */
#include <math.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noinline))

double step3(const char *text);
static volatile double sink;
static double seconds;

static int compare(const void *a, const void *b) { return strcmp(a, b); }

static void on_signal(int number) {
    char text[64];
    for (int n = 0; n < 200; n++) sink += snprintf(text, sizeof text, "%d", n * number);
}

STEP static void step2(unsigned seed) {
    char (*rows)[32] = calloc(300 + seed % 5000, sizeof *rows);
    regex_t pattern;
    regcomp(&pattern, "^([0-9]+)\\.([0-9]*[13579])+", REG_EXTENDED);
    for (int n = 0; n < 300; n++) snprintf(rows[n], sizeof *rows, "%f", rand_r(&seed) / 7.0);
    qsort(rows, 300, sizeof *rows, compare);
    for (int n = 0; n < 300; n++) sink += step3(rows[n]) + regexec(&pattern, rows[n], 0, 0, 0);
    raise(SIGUSR1);
    usleep(1);
    regfree(&pattern);
    free(rows);
}

STEP static void *step1(void *unused) {
    for (unsigned n = 0; clock() < seconds * CLOCKS_PER_SEC; n++) step2(n);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    seconds = atof(arguments[1]);
    signal(SIGUSR1, on_signal);
    pthread_create(&thread, 0, step1, 0);
    step1(0);
    return pthread_join(thread, 0);
}
