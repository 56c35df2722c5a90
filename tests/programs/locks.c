/* locks COUNT [KIND [chain|ends|queue]]: each of COUNT threads takes a mutex and waits for the next one's.
 * It prints the tids of the threads once all are blocked, and aborts when its input ends.
 * With "chain" the last thread waits for no mutex, so that there is no cycle, and with "ends" it
 * ends. With "queue" each mutex gets one more thread that waits for it. */
#define _GNU_SOURCE
#include "common.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

pthread_mutex_t accounts;
static struct { long entries[4]; pthread_mutex_t lock; } journal;

static pthread_mutex_t *locks[3];
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static volatile int tids[3], ready, waiting;
static int count;
static char variation;

APART void *transfer(void *argument)
{
    long n = (long)argument;
    tids[n] = syscall(SYS_gettid);
    pthread_mutex_lock(locks[n]);
    for (__sync_fetch_and_add(&ready, 1); ready < count;)
        usleep(1000);
    __sync_fetch_and_add(&waiting, 1);
    if (variation == 'e' && n == count - 1)
        return NULL;
    if (variation == 'c' && n == count - 1) {
        pthread_mutex_lock(&idle_lock);
        pthread_cond_wait(&never, &idle_lock);
    }
    pthread_mutex_lock(locks[(n + 1) % count]);
    return NULL;
}

APART void *queue(void *lock)
{
    pthread_mutex_lock(lock);
    return NULL;
}

static int is_asleep(int tid)
{
    char text[64], state = 'S'; /* also one that has ended */
    sprintf(text, "/proc/self/task/%d/stat", tid);
    FILE *file = fopen(text, "r");
    if (file && fscanf(file, "%*d %*s %c", &state) >= 0)
        fclose(file);
    return state == 'S';
}

int main(int argument_count, char **arguments)
{
    pthread_mutexattr_t kind;
    pthread_attr_t small;
    pthread_t thread;
    const char *name = argument_count > 2 ? arguments[2] : "plain";
    count = atoi(arguments[1]), variation = argument_count > 3 ? *arguments[3] : 0;
    pthread_mutexattr_init(&kind);
    if (!strcmp(name, "recursive"))
        pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (!strcmp(name, "robust"))
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    if (!strcmp(name, "inherit"))
        pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    locks[0] = &accounts, locks[1] = &journal.lock, locks[2] = malloc(sizeof **locks);
    for (int n = 0; n < 3; n++)
        pthread_mutex_init(locks[n], &kind);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    for (long n = 0; n < count; n++)
        pthread_create(&thread, &small, transfer, (void *)n);
    for (int asleep = 0; asleep < 3 * count; usleep(1000))
        asleep = waiting == count && is_asleep(tids[asleep % count]) ? asleep + 1 : 0;
    for (int n = 0; variation == 'q' && n < count; n++)
        pthread_create(&thread, &small, queue, locks[n]), usleep(50000);
    for (int n = 0; n < count; n++)
        printf("%d %p ", tids[n], (void *)locks[n]);
    puts("");
    fflush(stdout);
    getchar();
    abort();
}
