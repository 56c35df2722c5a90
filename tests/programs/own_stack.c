/* For each line of input, prints its pc and sp, then a copy of its stack: main, outer, snapshot.
   A line that names a library loads it, and has its `through` make the call. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#ifdef __x86_64__
enum { PC = REG_RIP, SP = REG_RSP, BP = REG_RBP };
#else
enum { PC = REG_EIP, SP = REG_ESP, BP = REG_EBP };
#endif

static char **top;

__attribute__((noipa)) static void snapshot(void) {
    static ucontext_t here;
    getcontext(&here);
    unsigned long *registers = (unsigned long *)here.uc_mcontext.gregs;
    printf("%lx %lx %lx ", registers[PC], registers[SP], registers[BP]);
    for (unsigned char *at = (unsigned char *)registers[SP]; at < (unsigned char *)top; at++)
        printf("%02x", *at);
    printf(" %p\n", __builtin_return_address(0));
}

__attribute__((noipa)) static void outer(void) {
    snapshot();
    fflush(stdout);
}

int main(int argc, char **argv) {
    char line[4096];
    top = argv + argc;
    while (fgets(line, sizeof line, stdin)) {
        void (*through)(void (*)(void)) = NULL;
        if (strtok(line, "\n"))
            through = dlsym(dlopen(line, RTLD_NOW), "through");
        through ? through(outer) : outer();
    }
    return 0;
}
