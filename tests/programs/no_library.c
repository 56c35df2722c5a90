/* Crashes in a signal handler. It is for the byte orders and ABIs that Debian has no C library for,
 * and borrows the header's system calls. */
#define UNSPOOL_USE_UNWINDER 0
#include "common.h"
#include "unspool.h"

void *memset(void *to, int byte, size_t count)
{
    while (count)
        ((volatile char *)to)[--count] = (char)byte;
    return to;
}

#define CALLS(name, bytes, call) APART void name(void) \
    { char room[bytes]; ESCAPE(room); call; ESCAPE(room); }

CALLS(faults, 5000, *(int *)(long)opaque(24) = 0x12345678)
CALLS(on_signal, 8, faults())
CALLS(raises, sink + 8, usp_trap(USP_TGKILL, usp_trap(USP_GETPID, 0, 0, 0, 0),
                                 usp_trap(USP_GETTID, 0, 0, 0, 0), 10, 0))

APART void on_crash(int number, void *siginfo, void *ucontext)
{
    unspool_write_signal_core((int)usp_open("own.core", USP_O_REPLACE), siginfo, ucontext);
    usp_trap(USP_NUMBER(60, 1, 1, 1, 93, USP_BY_WIDTH(4001, 5058)), 0, 0, 0, 0); /* exit */
}

void _start(void)
{
    static usp_word action[5] = {(usp_word)on_signal, USP_SA_SIGINFO};
#ifdef __arm__ /* qemu-armeb's own trampoline has the wrong byte order */
    extern char restorer[];
    __asm__(".pushsection .text.restorer, \"ax\"; restorer: mov r7, #173; svc 0; .popsection");
    action[1] |= USP_SA_RESTORER;
    action[2] = (usp_word)restorer;
#endif
    usp_handle(11, on_crash);
    usp_trap(USP_SIGACTION, 10, (long)action, 0, 8);
    raises();
    __builtin_trap();
}
