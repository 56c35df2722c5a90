/* Dies in the way that its argument names. deaths.cpp adds the ways of C++. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "common.h"
#include <stddef.h>
#include <string.h>

struct account { long number; char open; double balance; void (*audit)(void); };
static struct account *volatile no_account;
static void (*volatile callback)(void);
static volatile long in_data[64] = {1};
static const int constants[64] = {7};

/* The work after each call keeps it from being a tail call. */
#define WAY(name, ...) APART void name(void) { __VA_ARGS__; sink++; }

WAY(null_read, sink = no_account->open)
WAY(null_write, no_account->number = 1)
WAY(null_float, sink = no_account->balance > 0)
WAY(null_in_library, sink = strlen((const char *)no_account))
WAY(null_method, no_account->audit())
WAY(wild_write, *(volatile short *)(size_t)opaque(0x2badb002) = 1)
WAY(poisoned_read, size_t poison = ~0ul / 255 * 0x6c; ESCAPE(&poison); sink = *(int *)poison)
WAY(constant_write, const int *place = constants; ESCAPE(&place); *(volatile int *)place = 8)
WAY(null_call, callback())
WAY(wild_call, callback = (void (*)(void))0x2badb000; callback())
WAY(recursion, if (opaque(1)) recursion())
WAY(large_frames, char room[40000]; room[0] = 1; ESCAPE(room); if (opaque(1)) large_frames())
WAY(trap, if (opaque(1)) __builtin_trap())
WAY(division, sink = opaque(7) / opaque(0))

APART void spill(volatile char *to, int count)
{
    while (count--)
        *to++ = 'l'; /* so that a word of it is aligned */
}

/* Its caller has room to spare, so that only its own frame and return address are lost. */
#define SMASHES(name, kind) \
    __attribute__((kind)) APART void name##_here(void) { char text[8]; spill(text, 160); } \
    __attribute__((no_stack_protector)) WAY(name, char room[512]; ESCAPE(room); name##_here())
SMASHES(overwritten_return, no_stack_protector)

#if defined __x86_64__ || defined __i386__
#define ILLEGAL ".byte 0x0f, 0x04"
#elif defined __arm__
#define ILLEGAL "udf #7"
#elif defined __mips16
#define ILLEGAL ".half 0xe809"
#elif defined __mips__
#define ILLEGAL ".long 0x0000000e"
#else
#define ILLEGAL ".long 0"
#endif
WAY(illegal, __asm__ volatile(ILLEGAL))

#ifndef __linux__
int main(void)
{
    THE_WAY();
    return 1;
}
#else
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGEST_PAGE = 1 << 16 };

SMASHES(protector, stack_protect)

static char *volatile block;
WAY(assertion, assert(sink == 42 && "the answer"))
WAY(gives_up, if (opaque(1)) abort())
WAY(double_free, block = (char *)malloc(40); free(block); free(block))
#ifdef __GLIBC__
WAY(fortified, char text[8]; __builtin___memset_chk(text, 1, opaque(9), sizeof text); ESCAPE(text))
#else
WAY(fortified, abort())
#endif
WAY(raises, raise(SIGSEGV))
WAY(raises_fpe, raise(SIGFPE))
WAY(negative_index, volatile int table[8]; sink = table[opaque(-0x1234560)])
WAY(data_call, callback = (void (*)(void))in_data; callback())

APART void past_the_end(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    block = (char *)mmap(NULL, 4 * LARGEST_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    munmap(block + LARGEST_PAGE, 2 * LARGEST_PAGE);
    sink = block[LARGEST_PAGE + 24];
}

APART void past_the_file(void)
{
    block = (char *)mmap(NULL, LARGEST_PAGE, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
    sink = block[8];
}

static pthread_t start(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 18);
    pthread_create(&thread, &attributes, function, argument);
    return thread;
}

APART void *calls(void *way) { ((void (*)(void))way)(); sink++; return NULL; }
WAY(thread_recursion, pthread_join(start(calls, (void *)recursion), NULL))
WAY(thread_assertion, pthread_join(start(calls, (void *)assertion), NULL))

/* As a crash reporter's handler does. */
APART void raises_again(int number) { signal(number, SIG_DFL); raise(number); sink++; }
APART void aborts_instead(int number) { abort(); }

static void handle_faults(void (*handler)(int))
{
    static char room[1 << 16];
    static struct sigaction action;
    static stack_t stack;
    stack.ss_sp = room, stack.ss_size = sizeof room;
    sigaltstack(&stack, NULL);
    action.sa_handler = handler, action.sa_flags = SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &action, NULL);
}

WAY(handled_null, handle_faults(raises_again); null_write())
WAY(handled_recursion, handle_faults(aborts_instead); recursion())

static sigjmp_buf survived;
static void jumps_out(int number) { signal(number, SIG_DFL); siglongjmp(survived, 1); }
WAY(old_assertion, signal(SIGABRT, jumps_out); if (!sigsetjmp(survived, 1)) assertion(); gives_up())

/* These wait to be killed, once they have printed a line. */
WAY(sleeps, puts(""); fflush(stdout); while (opaque(1)) pause())

/* Its loop opens with a read of the last word of an empty page, beyond which nothing is mapped. */
APART void spins(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *page = (char *)mmap(NULL, 2 * LARGEST_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    mprotect(page + LARGEST_PAGE, LARGEST_PAGE, PROT_NONE);
    puts(""), fflush(stdout);
    while (!((volatile int *)(page + LARGEST_PAGE))[-1])
        ;
}

#define NAMED(way) {#way, way}
#ifndef MORE_WAYS
#define MORE_WAYS
#endif

static const struct { const char *name; void (*run)(void); } ways[] = {
    NAMED(null_read), NAMED(null_write), NAMED(null_float), NAMED(null_in_library),
    NAMED(wild_write), NAMED(poisoned_read), NAMED(constant_write), NAMED(past_the_end),
    NAMED(past_the_file), NAMED(null_call), NAMED(wild_call), NAMED(data_call), NAMED(recursion),
    NAMED(large_frames), NAMED(thread_recursion), NAMED(trap), NAMED(illegal), NAMED(division),
    NAMED(overwritten_return), NAMED(protector), NAMED(assertion), NAMED(thread_assertion),
    NAMED(gives_up), NAMED(double_free), NAMED(fortified), NAMED(raises), NAMED(handled_null),
    NAMED(handled_recursion), NAMED(sleeps), NAMED(spins), NAMED(null_method), NAMED(raises_fpe),
    NAMED(negative_index), NAMED(old_assertion), MORE_WAYS
};

int main(int count, char **arguments)
{
    for (size_t n = 0; count > 1 && n < sizeof ways / sizeof *ways; n++)
        if (!strcmp(arguments[1], ways[n].name))
            ways[n].run();
    return 1;
}
#endif
