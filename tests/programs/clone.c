/* Prints the return address with which a function starts on a stack of its own. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

int child(void *unused)
{
    printf("%p\n", __builtin_return_address(0));
    return fflush(stdout);
}

int main(void)
{
    static _Alignas(16) char stack[1 << 16];
    int status = 1;
    waitpid(clone(child, stack + sizeof stack - 256, SIGCHLD, NULL), &status, 0);
    return status;
}
