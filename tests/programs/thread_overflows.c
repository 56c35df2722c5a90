/* Threads that make no call to the header, in the case that the first argument names. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unspool.h>

#define FUNCTION __attribute__((noinline))
#define CHECK(truth) ((truth) ? (void)0 : (fputs(#truth, stderr), exit(1)))

static volatile int zero;
static sem_t started, go;

FUNCTION int recurse(void)
{
    volatile char bytes[200];
    bytes[zero] = 0;
    return zero ? 0 : recurse() + bytes[zero];
}

static void *alternate_stack(void)
{
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0);
    return stack.ss_flags & SS_DISABLE ? NULL : stack.ss_sp;
}

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore)) {}
}

FUNCTION void *overflows(void *unused)
{
    sem_post(&started);
    wait_for(&go);
    CHECK(recurse());
    return unused;
}

static void *waits(void *blocked)
{
    pthread_sigmask(SIG_BLOCK, blocked, NULL);
    sem_post(&started);
    wait_for(&go);
    return alternate_stack();
}

static void *leaves(void *by_exit)
{
    sem_post(&started);
    if (by_exit)
        pthread_exit(alternate_stack());
    return alternate_stack();
}

static pthread_t start(void *(*routine)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    CHECK(pthread_create(&thread, &small, routine, argument) == 0);
    wait_for(&started);
    return thread;
}

static void *join(pthread_t thread)
{
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

/* Prints the stacks of 8 threads that stay, and of 400 that come and go meanwhile. */
static void churn(void)
{
    pthread_t staying[8];
    for (int n = 0; n < 8; n++)
        staying[n] = start(waits, NULL);
    for (int n = 0; n < 400; n++)
        printf("%lx ", (unsigned long)join(start(leaves, n % 2 ? &go : NULL)));
    for (int n = 0; n < 8; n++)
        sem_post(&go);
    for (int n = 0; n < 8; n++)
        printf("%lx ", (unsigned long)join(staying[n]));
}

static void after_fork(void)
{
    int status;
    if (!fork())
        for (int n = 0;; n++) {
            CHECK(join(start(leaves, NULL)) != alternate_stack());
            if (n == 20)
                _exit(0);
        }
    CHECK(wait(&status) > 0 && status == 0);
}

static void with_one_that_blocks(void)
{
    struct sigaction after;
    sigset_t all;
    pthread_t open = start(waits, NULL), blocking = (sigfillset(&all), start(waits, &all));
    signal(SIGURG, SIG_IGN);
    CHECK(unspool_give_alternate_stacks() == 1);
    CHECK(sigaction(SIGURG, NULL, &after) == 0 && after.sa_handler == SIG_IGN);
    sem_post(&go);
    sem_post(&go);
    CHECK(join(open) && !join(blocking));
}

int main(int count, char **arguments)
{
#define IS(name) !strcmp(arguments[count - 1], name)
    pthread_t thread = 0;
    sem_init(&started, 0, 0);
    sem_init(&go, 0, 0);
    if (IS("earlier") || IS("given"))
        thread = start(overflows, NULL);
    CHECK(unspool_install_crash_handler_at("crash.core", 2) == 0);
    if (IS("given"))
        CHECK(unspool_give_alternate_stacks() >= 0);
    if (IS("later"))
        thread = start(overflows, NULL);
    if (IS("churn"))
        churn();
    if (IS("fork"))
        after_fork();
    if (IS("blocks"))
        with_one_that_blocks();
    if (thread) {
        sem_post(&go);
        join(thread);
    }
    return zero;
}
