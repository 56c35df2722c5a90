/* A program to record. Each function that burns time or waits has one chain of callers.
 *
 *   workload run PLUGIN   a thread, a child, a plugin and system calls, for a moment each
 *   workload serve        a busy thread and a blocked one, until its input ends
 *   workload sleep        two waits of known lengths
 *   workload deep         busy below more stack than a sample copies
 *   workload secret       busy with $WORD in a local variable
 *
 * With -DPLUGIN it is the plugin.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) void
#ifndef MOMENT_MS
#define MOMENT_MS 60
#endif

static volatile int sink;

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define FOR_A_MOMENT for (long end = cpu_ms() + MOMENT_MS; cpu_ms() < end;)
#define BURN FOR_A_MOMENT for (int i = 0; i < 200000; i++) sink++
#define CALLER(name, call) FUNCTION name(void) { call; sink++; }

#ifdef PLUGIN

FUNCTION plugin_spin(void) { BURN; }
CALLER(plugin_entry, plugin_spin())

#else

FUNCTION main_spin(void) { BURN; }
FUNCTION thread_spin(void) { BURN; }
FUNCTION child_spin(void) { BURN; }
FUNCTION deep_spin(void) { BURN; }
CALLER(main_work, main_spin())
CALLER(thread_work, thread_spin())
CALLER(child_work, child_spin())

FUNCTION read_zeros(void) {
    static char zeros[1 << 20];
    int file = open("/dev/zero", O_RDONLY);
    FOR_A_MOMENT sink += read(file, zeros, sizeof zeros);
}

FUNCTION read_clock(void) {
    struct timespec now;
    FOR_A_MOMENT for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION use_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "plugin_entry"))();
    dlclose(plugin);
}

FUNCTION descend(int levels) {
    volatile char room[1000];
    room[0] = 0;
    levels ? descend(levels - 1) : deep_spin();
    sink += room[0];
}

FUNCTION hold_secret(const char *word) {
    volatile char copy[32];
    for (size_t i = 0; i < sizeof copy && word[i]; i++) copy[i] = word[i];
    main_work();
    sink += copy[0];
}

CALLER(short_wait, usleep(100000))
CALLER(long_wait, usleep(300000))
CALLER(wait_for_input, while (getchar() != EOF))

void *thread_main(void *for_ever) {
    do thread_work();
    while (for_ever);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc == 3 && !strcmp(argv[1], "run")) {
        if (!fork()) {
            child_work();
            _exit(0);
        }
        pthread_create(&thread, NULL, thread_main, NULL);
        main_work();
        use_plugin(argv[2]);
        read_zeros();
        read_clock();
        pthread_join(thread, NULL);
        wait(NULL);
    } else if (!strcmp(argv[1], "serve")) {
        main_work();
        pthread_create(&thread, NULL, thread_main, &thread);
        puts("ready");
        fflush(stdout);
        wait_for_input();
    } else if (!strcmp(argv[1], "sleep")) {
        short_wait();
        main_work();
        long_wait();
    } else if (!strcmp(argv[1], "deep")) {
        descend(20);
    } else if (!strcmp(argv[1], "secret")) {
        hold_secret(getenv("WORD"));
    }
    return 0;
}

#endif
