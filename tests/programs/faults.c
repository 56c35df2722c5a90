/* Crashes or waits in the way that its argument names. With none, it crashes eight frames deep. */
#define _GNU_SOURCE
#include "common.h"

/* The work after each call keeps it from being a tail call. */
#define CALLS(name, call) APART void name(void) { call; sink++; }

static int *volatile nowhere = (int *)0x18;

APART void level_8(void)
{
    *nowhere = 8; /* the fault */
}

CALLS(level_7, level_8())
CALLS(level_6, level_7())
CALLS(level_5, level_6())
CALLS(level_4, level_5())
CALLS(level_3, level_4())
CALLS(level_2, level_3())
CALLS(level_1, level_2())

#ifndef __linux__
int main(void)
{
    level_1();
    return 1;
}
#else
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { STACK = 1 << 18, IDLERS = 2 };

static void (*volatile no_function)(void);
static volatile pid_t idlers[IDLERS];
static volatile long received;
static char *alternate_stack;

CALLS(calls_null, no_function())
CALLS(gives_up, if (opaque(1)) abort())
CALLS(also_gives_up, if (opaque(1)) abort())

APART int compare(const void *one, const void *other) { level_8(); return sink; }
static int unsorted[8];
CALLS(sorts, qsort(unsorted, 8, sizeof *unsorted, compare))

void pong(void);
CALLS(ping, if (opaque(1)) pong())
CALLS(pong, if (opaque(1)) ping())

/* Recursion with no cycle. */
void left(unsigned), right(unsigned);
#define WANDER(name) APART void name(unsigned dice) \
    { dice = dice * 1103515245 + 12345; (dice >> 30 & 1 ? left : right)(dice); sink++; }
WANDER(left)
WANDER(right)

static void handle(int number, void (*handler)(int), int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaction(number, &action, NULL);
}

CALLS(raises_second, raise(SIGUSR2))
CALLS(raises_first, raise(SIGUSR1))
APART void on_second(int number) { level_8(); sink++; }
APART void on_first(int number) { raises_second(); sink++; }

APART void *on_other_stack(void *unused)
{
    stack_t stack = {.ss_sp = alternate_stack, .ss_size = STACK / 4};
    sigaltstack(&stack, NULL);
    handle(SIGUSR2, on_second, SA_ONSTACK);
    raises_second();
    sink++;
    return NULL;
}

static pthread_t start(void *(*function)(void *), void *argument, void *stack)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack)
        pthread_attr_setstack(&attributes, stack, STACK);
    else
        pthread_attr_setstacksize(&attributes, STACK);
    pthread_create(&thread, &attributes, function, argument);
    return thread;
}

APART void *idle(void *tid)
{
    pthread_setname_np(pthread_self(), "idler");
    *(volatile pid_t *)tid = gettid();
    while (opaque(1))
        pause();
    return NULL;
}

static int is_asleep(pid_t tid)
{
    char text[64], state = 0;
    sprintf(text, "/proc/self/task/%d/stat", tid);
    FILE *file = fopen(text, "r");
    if (file && fscanf(file, "%*d %*s %c", &state) >= 0)
        fclose(file);
    return state == 'S';
}

static void start_idlers(void)
{
    for (int n = 0; n < IDLERS; n++) {
        start(idle, (void *)&idlers[n], NULL);
        while (!is_asleep(idlers[n]))
            usleep(1000);
    }
    printf("%d %d %d\n", getpid(), idlers[0], idlers[1]);
    fflush(stdout);
}

APART void *worker(void *unused) { level_1(); sink++; return NULL; }
static void *brief(void *unused) { return NULL; }
static void count(int number) { __sync_fetch_and_add(&received, 1); }

static void *churn(void *unused)
{
    for (;;)
        pthread_join(start(brief, NULL, NULL), NULL);
}

/* Sends itself signals, and ends the process if one is lost. */
static void *pester(void *unused)
{
    for (long sent = 1;; sent++) {
        raise(SIGRTMIN);
        if (received != sent)
            _exit(3);
    }
}

APART void echo(void)
{
    char byte;
    while (read(0, &byte, 1) == 1 && write(1, &byte, 1) == 1)
        sink++;
}

int main(int count_of_arguments, char **arguments)
{
    static _Alignas(4096) char low[STACK];
    char high[STACK / 4];
    const char *mode = count_of_arguments > 1 ? arguments[1] : "";
#define IS(name) !strcmp(mode, name)
    if (IS("threads")) {
        start_idlers();
        pthread_join(start(worker, NULL, NULL), NULL);
    } else if (IS("null")) {
        calls_null();
    } else if (IS("sort")) {
        sorts();
    } else if (IS("abort")) {
        gives_up();
    } else if (IS("other-abort")) {
        also_gives_up();
    } else if (IS("overflow")) {
        ping();
    } else if (IS("wander")) {
        left(1);
    } else if (IS("nested")) {
        handle(SIGUSR1, on_first, 0);
        handle(SIGUSR2, on_second, SA_SIGINFO);
        raises_first();
    } else if (IS("stack-below")) {
        alternate_stack = low;
        on_other_stack(NULL);
    } else if (IS("stack-above")) {
        alternate_stack = high;
        pthread_join(start(on_other_stack, NULL, low), NULL);
    } else if (IS("exit")) {
        return 0;
    } else if (IS("large")) {
        size_t size = (size_t)atoi(arguments[2]) << 20;
        char *block = malloc(size);
        ESCAPE(memset(block, 1, size));
        start_idlers();
        pthread_join(start(worker, NULL, NULL), NULL);
    } else if (*mode) { /* "wait", and its variations */
        start_idlers();
        handle(SIGRTMIN, count, SA_RESTART);
        if (IS("pester") || IS("churn"))
            start(IS("pester") ? pester : churn, NULL, NULL);
        if (IS("leave"))
            pthread_exit(NULL);
        echo();
        return 0;
    } else {
        level_1();
    }
    return 1;
}
#endif
