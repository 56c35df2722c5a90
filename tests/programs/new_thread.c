/* Starts a thread whose function returns, so that it runs all of clone's code for it. Then forks. */
#define _GNU_SOURCE
#include <sched.h>
#include <stddef.h>
#include <unistd.h>

int child(void *unused)
{
    return 0;
}

int main(void)
{
    static _Alignas(16) char stack[1 << 16];
    static int is_running = 1;
    int thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    if (clone(child, stack + sizeof stack - 256, thread | CLONE_CHILD_CLEARTID, NULL, NULL, NULL,
              &is_running) < 0)
        return 1;
    while (__atomic_load_n(&is_running, __ATOMIC_ACQUIRE))
        usleep(1000);
    return _Fork() < 0;
}
